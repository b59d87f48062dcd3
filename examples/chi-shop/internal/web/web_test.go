package web_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/web"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

const base = "http://localhost"

type site struct {
	http.Handler
	db    *store.DB
	pages *web.Site
}

func start(t *testing.T) site {
	t.Helper()
	db, router := shoptest.Open(t), chi.NewRouter()
	s := web.New(db, base, "demo", testkit.Quiet)
	issuer, err := authserver.New(authserver.Config{Issuer: base, Resource: base + "/mcp", Logger: testkit.Quiet, Login: authserver.AppLogin{
		Subject: s.SignedIn, PageURL: web.LoginURL,
		User: func(context.Context, string) (authserver.User, error) { return authserver.User{}, nil },
	}})
	shoptest.Must(t, err)
	s.Mount(router)
	s.MountAccount(router, issuer)
	shoptest.Must(t, issuer.Mount(router))
	return site{router, db, s}
}

func (s site) get(path, cookie string) testkit.Reply {
	r := httptest.NewRequest(http.MethodGet, base+path, nil)
	r.Header.Set("Cookie", cookie)
	return testkit.Serve(s, r)
}

func (s site) post(path, form string, header ...string) testkit.Reply {
	r := httptest.NewRequest(http.MethodPost, base+path, strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return testkit.Serve(s, r)
}

func holds(t *testing.T, r testkit.Reply, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(r.Body, part) {
			t.Errorf("no %q in:\n%.3000s", part, r.Body)
		}
	}
}

func TestRatingIsRoundedOnce(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		threes, fours int
		want          string
	}{{28, 5, "3.2"}, {23, 4, "3.1"}, {3, 1, "3.3"}, {1, 0, "3.0"}} { // the means are 3.152, 3.148, 3.25 and 3
		shoptest.SQL(t, s.db, "DELETE FROM reviews WHERE product_id = 1")
		for i := range c.threes + c.fours {
			_, err := s.db.AddReview(t.Context(), 1, 1, int64(3+min(1, i/c.threes)), "a")
			shoptest.Must(t, err)
		}
		holds(t, s.get("/products/1", ""), "★</span> "+c.want+" <")
	}
}

func TestWrongMethodNamesTheRightOne(t *testing.T) {
	s := start(t)
	if get, post := s.post("/", "").Header.Get("Allow"), s.get("/account/clients/revoke", "").Header.Get("Allow"); get != "GET" || post != "POST" {
		t.Errorf("got %q and %q", get, post)
	}
}

func TestPages(t *testing.T) {
	s := start(t)
	_, err := s.db.AddReview(t.Context(), 1, 1, 2, `<script>alert("x")</script>`)
	shoptest.Must(t, err)
	for _, c := range []struct {
		path   string
		status int
		words  string
	}{
		{"/", 200, ">1,358<"},
		{"/?page=57", 200, "Page 57 of 57"},
		{"/?page=-3", 200, "Page 1 of 57"},
		{"/?page=999999999999999999999", 404, `href="?page=57">Go to the last page`},
		{"/?page=58", 404, "ends at page 57"},
		{"/products/1?page=999", 404, "ends at page 1."},
		{"/?q=nothing", 200, "Nothing matches"},
		{"/logout", 200, "You are signed out."},
		{"/account/clients/revoke", 405, "Nothing was done"},
		{"/products/1", 200, `href="/login?next=%2Fproducts%2F1">Sign in`},
		{"/?q=" + url.QueryEscape("炊飯器　オルゼリカ"), 200, "¥35,880"},
		{"/?q=" + url.QueryEscape(`"><b>`), 200, `value="&#34;&gt;&lt;b&gt;"`},
		{"/?category=%3Cb%3E", 400, "there is no category &#34;&lt;b&gt;&#34;"},
		{"/products/1", 200, "&lt;script&gt;alert(&#34;x&#34;)&lt;/script&gt;"},
		{"/products/1", 200, "★★☆☆☆"},
		{"/products/0", 404, "no such page"},
		{"/products/one", 404, "no such page"},
		{"/nowhere", 404, "no such page"},
		{"/shop.css", 200, "color-scheme"},
	} {
		if r := s.get(c.path, ""); r.Status != c.status || !strings.Contains(r.Body, c.words) || r.Header.Get("Content-Security-Policy") == "" {
			t.Errorf("%s: got %d, want %d with %s and a content policy", c.path, r.Status, c.status, c.words)
		}
	}
}

func TestLoginAndLogout(t *testing.T) {
	s := start(t)
	for _, form := range []string{"username=clerk&password=Demo", "username=nobody&password=demo", ""} {
		if r := s.post("/login", form); r.Status != http.StatusForbidden || r.Header.Get("Set-Cookie") != "" {
			t.Errorf("%q: got %d, %v", form, r.Status, r.Header)
		}
	}
	cookie, attributes, _ := strings.Cut(s.post("/login", "username=+Clerk&password=demo").Want(t, http.StatusSeeOther).Header.Get("Set-Cookie"), ";")
	if !strings.Contains(attributes, "HttpOnly; SameSite=Lax") || !strings.Contains(s.get("/account/clients", cookie).Body, "Sign out clerk") {
		t.Fatalf("the cookie %s does not sign clerk in", attributes)
	}
	for _, path := range []string{"/login", "/logout", "/account/clients/revoke"} {
		holds(t, s.post(path, "username=clerk&password=demo", "Cookie", cookie, "Sec-Fetch-Site", "cross-site").Want(t, http.StatusForbidden), "<h1>", "another site")
	}
	holds(t, s.get("/logout", cookie), "signed in as <b>clerk", `id="confirm"`)
	s.post("/logout", "", "Cookie", cookie).Want(t, http.StatusSeeOther)
	for _, r := range []testkit.Reply{s.get("/account/clients", cookie), s.post("/account/clients/revoke", "client_id=x", "Cookie", cookie)} {
		if to := r.Header.Get("Location"); to != "/login?next=%2Faccount%2Fclients" {
			t.Errorf("a cookie from before the logout leads to %q", to)
		}
	}
}

func TestALoginLeadsOnlyToThisSite(t *testing.T) {
	s := start(t)
	const authorize = "/oauth/authorize?redirect_uri=http%3A%2F%2F127.0.0.1%2Fcb&state=a//b"
	for next, want := range map[string]string{
		authorize: authorize, "": "/", "https://elsewhere.example": "/", "//elsewhere.example": "/", `/\elsewhere.example`: "/",
		"/\t/elsewhere.example": "/", `/a/../\elsewhere.example`: "/", "/.//elsewhere.example": "/elsewhere.example", "javascript:0": "/",
	} {
		if got := s.post("/login", "username=clerk&password=demo&next="+url.QueryEscape(next)).Header.Get("Location"); got != want {
			t.Errorf("next = %q leads to %q, want %q", next, got, want)
		}
	}
}

func TestGuessesAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t)
		for range 60 {
			s.post("/login", "username=clerk&password=guess").Want(t, http.StatusForbidden)
		}
		r := s.post("/login", "username=clerk&password=demo&next=/products/1").Want(t, http.StatusTooManyRequests)
		holds(t, r, "too many attempts", `name="next" value="/products/1"`)
		time.Sleep(time.Minute + 2*time.Second) // as the page says
		s.post("/login", "username=clerk&password=demo").Want(t, http.StatusSeeOther)
	})
}

func TestAFailureStaysInTheLog(t *testing.T) {
	s := start(t)
	shoptest.Must(t, s.db.Close())
	for _, path := range []string{"/", "/products/1"} {
		if r := s.get(path, "").Want(t, http.StatusInternalServerError); strings.Contains(r.Body, "sql") || !strings.Contains(r.Body, `<a href="/">`) {
			t.Errorf("%s says %s", path, r.Body)
		}
	}
}

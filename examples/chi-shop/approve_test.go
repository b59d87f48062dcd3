package main_test

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

type object = map[string]any

var (
	approvalLink = regexp.MustCompile(`http://\S+/approve\?[^\s"]*[^\s".,]`)
	approvalForm = regexp.MustCompile(`(?s)action="([^"]*)".*name="ticket" value="([^"]*)"`)
)

// answer logs in as user, opens link and decides. It returns the page that it was shown.
func (s server) answer(t *testing.T, user, link, decision string) string {
	t.Helper()
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	read := func(resp *http.Response, err error) string {
		shoptest.Must(t, err)
		defer resp.Body.Close()
		page, _ := io.ReadAll(resp.Body)
		return string(page)
	}
	page := read(browser.PostForm(s.url+"/login", url.Values{"username": {user}, "password": {"demo"}, "next": {strings.TrimPrefix(link, s.url)}})) //nolint:bodyclose // read closes it
	if form := approvalForm.FindStringSubmatch(page); form != nil {
		read(browser.PostForm(s.url+html.UnescapeString(form[1]), url.Values{"ticket": {html.UnescapeString(form[2])}, "decision": {decision}})) //nolint:bodyclose // as above
	}
	return page
}

func try(t *testing.T, session *mcp.ClientSession, tool string, arguments object) (text string, ran bool) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err.Error(), false
	}
	return testkit.Text(result), !result.IsError
}

func TestApproveAsksHoweverACallIsReached(t *testing.T) {
	s := serve(t, "-approve")
	session := s.connect(t, testkit.SessionEra, s.signIn(t, "manager", "shop:read", "shop:write").Token.AccessToken)
	order := testkit.MustCall(t.Context(), t, session, "create_record", object{"entity": "orders", "values": object{"customer_id": 1, "ordered_on": "2026-07-01"}})
	var created struct{ Record struct{ ID int } }
	shoptest.Must(t, json.Unmarshal([]byte(order), &created))
	id := created.Record.ID
	testkit.MustCall(t.Context(), t, session, "update_record", object{"entity": "orders", "id": id, "values": object{"status": "pending"}})
	testkit.MustCall(t.Context(), t, session, "execute_entity", object{"entity": "products", "operation": "restock_product", "parameters": object{"id": 1, "quantity": 1}})

	for _, c := range []struct {
		tool      string
		arguments object
		decision  string
	}{
		{"execute_entity", object{"entity": "orders", "operation": "cancel_order", "parameters": object{"id": id}}, "deny"},
		{"update_record", object{"entity": "orders", "id": id, "values": object{"status": "cancelled"}}, "deny"},
		{"cancel_order", object{"id": id}, "allow"}, // it works only while the order is pending
		{"delete_record", object{"entity": "orders", "id": id}, "allow"},
	} {
		text, _ := try(t, session, c.tool, c.arguments)
		link := approvalLink.FindString(text)
		if link == "" {
			t.Fatalf("%s did not ask: %s", c.tool, text)
		}
		if page := s.answer(t, "clerk", link, "allow"); strings.Contains(page, c.tool) {
			t.Errorf("another user saw the call: %s", page)
		}
		holds(t, s.answer(t, "manager", link, c.decision), c.tool)
		if text, ran := try(t, session, c.tool, c.arguments); ran != (c.decision == "allow") {
			t.Errorf("after %s, %s gave %s", c.decision, c.tool, text)
		}
	}
}

func TestApproveRefusesOnStdio(t *testing.T) {
	text, _ := try(t, child(t, testkit.SessionEra, "-role", "admin", "-approve"), "delete_record", object{"entity": "reviews", "id": 1})
	holds(t, text, "needs a person's approval")
	_, log, _ := run(t, "", "-approve", "-auth", "none")
	holds(t, log, "-approve is for the shop's own sign-in")
}

func TestTheRobot(t *testing.T) {
	const secret = "0123456789abcdefghijklmnop"
	token := func(s server) (string, error) {
		got, err := (&clientcredentials.Config{ClientID: "robot", ClientSecret: secret, TokenURL: s.url + "/oauth/token"}).Token(t.Context())
		if err != nil {
			return "", err
		}
		return got.AccessToken, nil
	}
	if _, err := token(serve(t)); err == nil {
		t.Error("the robot got in with no SHOP_ROBOT_SECRET")
	}

	t.Setenv("SHOP_ROBOT_SECRET", secret+"\n")
	s := serve(t)
	access, err := token(s)
	shoptest.Must(t, err)
	session := s.connect(t, testkit.StatelessEra, access)
	testkit.MustCall(t.Context(), t, session, "customer_orders", object{"customer_id": 1})
	if text, ran := try(t, session, "add_review", review("Beep.")); ran {
		t.Errorf("the robot may only read, and got %s", text)
	}

	t.Setenv("SHOP_ROBOT_SECRET", "short")
	_, log, _ := run(t, "", "-addr", "127.0.0.1:0")
	holds(t, log, "SHOP_ROBOT_SECRET needs 22 or more")
}

package together_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
)

func TestMain(m *testing.M) { offline.Main(m) }

func TestTheFeaturesTogether(t *testing.T) {
	t.Run("go-sdk", func(t *testing.T) {
		testkit.Eras(t, func(t *testing.T, era string) { play(t, goSDK(era)) })
	})
	t.Run("TypeScript", func(t *testing.T) {
		offline.Require(t)
		libraries := map[string]string{testkit.SessionEra: "@modelcontextprotocol/sdk", testkit.StatelessEra: "@modelcontextprotocol/client"}
		testkit.Eras(t, func(t *testing.T, era string) { play(t, typeScript(libraries[era], era)) })
	})
}

// A story is a product with three tenants, and its users' clients. Its steps build on
// each other.
type story struct {
	*testing.T
	*product
	// annA and annB are Ann of acme, at each replica. The others are at replica b.
	annA, annB, bob, annOfGlobex, annOfInitech client
	// refunds has those that the billing service has made, and no step has yet expected.
	refunds chan string
}

func play(t *testing.T, connect connector) {
	s := &story{T: t, refunds: make(chan string, 100)}
	s.product = start(t, func(line string) { s.refunds <- line }, nil)
	own := oauthtest.NewIssuer()
	t.Cleanup(own.Close)
	s.customers.Store("acme", customer{units: 100})
	s.customers.Store("globex", customer{units: 100, pro: true})
	s.customers.Store("initech", customer{units: 100, issuer: own})
	as := func(user, tenant, replica string) client {
		return connect(t, s.url(tenant), s.signIn(t, user, tenant), replica)
	}
	s.annA, s.annB, s.bob = as("ann", "acme", "a"), as("ann", "acme", "b"), as("bob", "acme", "b")
	s.annOfGlobex, s.annOfInitech = as("ann", "globex", "b"), as("ann", "initech", "b")

	s.listsFollowTenantAndRole()
	s.billingKnowsUserAndTenant()
	s.approvalRunsOnceAtTheOtherReplica()
	s.replicasRaceForAnApproval()
	s.quotaRefusalKeepsTheApproval()
	s.approvalStaysWithItsTenantAndUser()
	s.tokensAndSessionsStayWithTheirTenant()
	s.readerIsNotAsked()
}

func (s *story) listsFollowTenantAndRole() {
	s.want(s.annA.tools(), "invoice refund")
	s.want(s.annB.tools(), "invoice refund")
	listed := s.lists.Load()
	s.want(s.bob.tools(), "invoice")
	if s.lists.Load() != listed {
		s.Fatal("the handler was asked for a list that the catalog had")
	}
	s.want(s.annOfGlobex.tools(), "forecast invoice refund")
	s.want(s.annOfInitech.tools(), "invoice refund")
	s.wantUsed("acme", 0)
}

// Each answer has also had its card number taken out.
func (s *story) billingKnowsUserAndTenant() {
	s.want(s.annA.call("invoice", 1), "invoice 1 for ann of acme at a, [card]")
	s.want(s.annB.call("invoice", 1), "invoice 1 for ann of acme at b, [card]")
	s.want(s.bob.call("invoice", 1), "invoice 1 for bob of acme at b, [card]")
	s.want(s.annOfGlobex.call("forecast", 1), "forecast 1 for ann of globex at b, [card]")
	s.want(s.annOfInitech.call("invoice", 1), "invoice 1 for "+s.issuerOf("initech")+"#ann of initech at b, [card]")
	s.wantUsed("acme", 3)
	s.wantUsed("globex", 1)
	s.wantUsed("initech", 1)
}

func (s *story) approvalRunsOnceAtTheOtherReplica() {
	before := s.used("acme")
	link := s.link(s.annA.call("refund", 2))
	s.want(s.link(s.annB.call("refund", 2)), link)
	s.answer(link, "allow")
	s.wantRefunds()
	s.wantUsed("acme", before)

	s.want(s.annB.call("refund", 2), "refund 2 for ann of acme at b, [card]")
	again := s.link(s.annA.call("refund", 2))
	if again == link {
		s.Fatal("the link of a used approval was given again")
	}
	s.answer(again, "deny")
	s.wantWords(s.annB.call("refund", 2), "has denied")
	s.wantRefunds("refund 2 for ann of acme at b")
	s.wantUsed("acme", before+refundCost)
}

func (s *story) replicasRaceForAnApproval() {
	before := s.used("acme")
	s.answer(s.link(s.annB.call("refund", 3)), "allow")
	var atA, atB string
	var both sync.WaitGroup
	both.Go(func() { atA = s.annA.call("refund", 3) })
	both.Go(func() { atB = s.annB.call("refund", 3) })
	both.Wait()
	winner, loser := "a", atB
	if strings.Contains(atB, hiddenCard) {
		winner, loser = "b", atA
	}
	s.link(loser)
	s.wantRefunds("refund 3 for ann of acme at " + winner)
	s.wantUsed("acme", before+refundCost)
}

func (s *story) quotaRefusalKeepsTheApproval() {
	before := s.used("acme")
	s.customers.Store("acme", customer{units: before + 1})
	s.answer(s.link(s.annA.call("refund", 4)), "allow")
	s.wantWords(s.bob.call("invoice", 4), hiddenCard) // the tenant's last unit
	for _, c := range []client{s.annA, s.annB} {
		// go-sdk's client shows only the status.
		if text := c.call("refund", 4); !strings.Contains(text, "is used up") && !strings.Contains(text, "Too Many Requests") {
			s.Fatalf("the quota did not refuse: %s", text)
		}
	}
	s.wantWords(s.annOfGlobex.call("invoice", 4), hiddenCard)
	s.wantRefunds()
	s.wantUsed("acme", before+1)

	s.customers.Store("acme", customer{units: 100})
	s.want(s.annB.call("refund", 4), "refund 4 for ann of acme at b, [card]")
	s.link(s.annA.call("refund", 4))
	s.wantRefunds("refund 4 for ann of acme at b")
	s.wantUsed("acme", before+1+refundCost)
}

func (s *story) approvalStaysWithItsTenantAndUser() {
	before := s.used("acme")
	link := s.link(s.annA.call("refund", 5))
	if approvalkit.Ticket(s.browser(s, "bob", "a").Get(link).Body) != "" {
		s.Fatal("Bob is asked about Ann's call")
	}
	moved := strings.Replace(link, "=acme", "=globex", 1)
	if moved == link || approvalkit.Ticket(s.browser(s, "ann", "a").Get(moved).Body) != "" {
		s.Fatalf("acme's question is shown at %s", moved)
	}
	s.answer(link, "allow")
	atGlobex, atInitech := s.link(s.annOfGlobex.call("refund", 5)), s.link(s.annOfInitech.call("refund", 5))
	s.wantRefunds()

	s.answer(atGlobex, "deny")
	s.answer(atInitech, "allow")
	s.wantWords(s.annOfGlobex.call("refund", 5), "has denied")
	s.wantWords(s.annOfInitech.call("refund", 5), hiddenCard)
	s.wantWords(s.annB.call("refund", 5), hiddenCard)
	s.wantRefunds("refund 5 for "+s.issuerOf("initech")+"#ann of initech at b", "refund 5 for ann of acme at b")
	s.wantUsed("acme", before+refundCost)
	s.wantUsed("globex", 2)
	s.wantUsed("initech", 1+refundCost)
}

// No real client mixes these up, so the requests are written by hand.
func (s *story) tokensAndSessionsStayWithTheirTenant() {
	post := func(status int, tenant, replica, body string, header ...string) http.Header {
		s.Helper()
		header = append(header, "Content-Type", "application/json", "Accept", "application/json, text/event-stream")
		reply := s.browser(s, "", replica).Do(http.MethodPost, s.url(tenant), body, header...)
		if reply.Status != status {
			s.Fatalf("%s at %s answered %d %s, want %d", tenant, replica, reply.Status, reply.Body, status)
		}
		return reply.Header
	}
	acme, globex, list := s.signIn(s, "ann", "acme"), s.signIn(s, "ann", "globex"), testkit.RPC("tools/list", "{}")
	session := post(http.StatusOK, "acme", "a", testkit.Initialize, "Authorization", acme).Get("Mcp-Session-Id")
	post(http.StatusNotFound, "globex", "a", list, "Authorization", globex, "Mcp-Session-Id", session)
	post(http.StatusNotFound, "acme", "b", list, "Authorization", acme, "Mcp-Session-Id", session)
	post(http.StatusOK, "acme", "a", list, "Authorization", acme, "Mcp-Session-Id", session)

	initech, _ := s.customer("initech")
	post(http.StatusUnauthorized, "acme", "a", testkit.Initialize, "Authorization", "Bearer "+initech.issuer.Mint(oauthtest.Token{Audience: s.url("acme"), Subject: "ann"}))
	post(http.StatusUnauthorized, "globex", "a", testkit.Initialize, "Authorization", acme)
	post(http.StatusUnauthorized, "initech", "a", testkit.Initialize, "Authorization", acme)
}

func (s *story) readerIsNotAsked() {
	before := s.used("acme")
	s.wantWords(s.bob.call("refund", 6), "not available")
	s.wantRefunds()
	s.wantUsed("acme", before)
}

func (s *story) link(text string) string {
	s.Helper()
	return approvalkit.Link(s, text)
}

// answer opens the question at one replica, and sends Ann's decision to the other.
func (s *story) answer(link, decision string) {
	s.Helper()
	browser := s.browser(s, "ann", "a")
	ticket := approvalkit.Ticket(browser.Get(link).Body)
	browser.Client.Transport = s.browser(s, "ann", "b").Client.Transport
	if reply := approvalkit.Submit(browser, link, ticket, decision); reply.Status != http.StatusSeeOther {
		s.Fatalf("answering at %s: status %d\n%s", link, reply.Status, reply.Body)
	}
}

// used returns a tenant's count, on which the replicas must agree.
func (s *story) used(tenant string) int {
	s.Helper()
	var counts []int
	for _, r := range s.replicas {
		units, _, err := r.endpoint.Quotas().UsedBy(s.Context(), "monthly", ratelimit.Account{Tenant: tenant})
		if err != nil {
			s.Fatal(err)
		}
		counts = append(counts, units)
	}
	if counts[0] != counts[1] {
		s.Fatalf("the replicas count %v units for %s", counts, tenant)
	}
	return counts[0]
}

func (s *story) wantUsed(tenant string, want int) {
	s.Helper()
	if got := s.used(tenant); got != want {
		s.Fatalf("%s has used %d units, want %d", tenant, got, want)
	}
}

// wantRefunds names all that have been made since it was last called.
func (s *story) wantRefunds(want ...string) {
	s.Helper()
	var got []string
	for len(s.refunds) > 0 {
		got = append(got, <-s.refunds)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("the billing service made the refunds %q, want %q", got, want)
	}
}

func (s *story) want(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("got %q, want %q", got, want)
	}
}

func (s *story) wantWords(got, words string) {
	s.Helper()
	if !strings.Contains(got, words) {
		s.Fatalf("%q is not in %q", words, got)
	}
}

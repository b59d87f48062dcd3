package main_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

var entities = []string{"customers", "products", "orders", "order_items", "reviews", "sales"}

// An attempt is a tool with arguments that the shop can act on. Its label is
// the tool, and then the entity if it takes one.
type attempt struct{ label, arguments string }

func attempts() []attempt {
	all := []attempt{
		{"list_tables", `{}`}, {"describe_table", `{"table":"customers"}`}, {"search_products", `{"limit":1}`}, {"search_reviews", `{"query":"配送"}`},
		{"customer_orders", `{"customer_id":1}`}, {"sales_summary", `{"group_by":"prefecture"}`}, {"top_products", `{}`},
		{"add_review", `{"product_id":1,"customer_id":1,"rating":5,"body":"良い"}`}, {"describe_entities", `{}`},
		{"restock_product", `{"id":1,"quantity":1}`}, {"cancel_order", `{"id":800}`},
		{"execute_entity products", `{"entity":"products","operation":"restock_product","parameters":{"id":1,"quantity":1}}`},
		{"execute_entity orders", `{"entity":"orders","operation":"cancel_order","parameters":{"id":799}}`},
	}
	values := map[string]string{
		"customers":   `{"name":"a","email":"a@example.com","prefecture":"b"}`,
		"products":    `{"name":"a","brand":"b","category":"c","price":1}`,
		"orders":      `{"customer_id":1}`,
		"order_items": `{"order_id":1,"product_id":1,"quantity":1,"unit_price":1}`,
		"reviews":     `{"product_id":1,"customer_id":1,"rating":1,"body":"a"}`,
	}
	for _, entity := range entities {
		add := func(tool, rest string) {
			all = append(all, attempt{tool + " " + entity, `{"entity":"` + entity + `",` + rest + `}`})
		}
		add("read_records", `"limit":2`)
		add("aggregate_records", `"measures":[{"function":"count"}]`)
		if v, ok := values[entity]; ok {
			add("update_record", `"id":1,"values":`+strings.Replace(v, "a@", "b@", 1))
			add("create_record", `"values":`+v)
			add("delete_record", `"id":2`)
		}
	}
	return all
}

// An outcome is all that a caller got.
type outcome struct {
	listed  []string
	allowed []string
	answers map[string]string // by label, refusals too
}

// today is the date of a new record, which may turn between two runs.
var today = regexp.MustCompile(`_on\\?":\\?"[0-9-]+`)

func explore(t *testing.T, s *mcp.ClientSession) outcome {
	t.Helper()
	ctx, o := t.Context(), outcome{answers: map[string]string{}}
	note := func(label string, answer any, err error) {
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok {
			o.answers[label] = fmt.Sprint(refusal.Code, " ", refusal.Message)
			return
		}
		shoptest.Must(t, err)
		text, _ := json.Marshal(answer)
		o.allowed, o.answers[label] = append(o.allowed, label), today.ReplaceAllString(string(text), "")
	}
	for tool, err := range s.Tools(ctx, nil) {
		shoptest.Must(t, err)
		o.listed = append(o.listed, tool.Name)
	}
	for resource, err := range s.Resources(ctx, nil) {
		shoptest.Must(t, err)
		o.listed = append(o.listed, resource.URI)
	}
	for template, err := range s.ResourceTemplates(ctx, nil) {
		shoptest.Must(t, err)
		o.listed = append(o.listed, template.URITemplate)
	}
	for prompt, err := range s.Prompts(ctx, nil) {
		shoptest.Must(t, err)
		o.listed = append(o.listed, prompt.Name)
	}
	for _, a := range attempts() {
		result, err := s.CallTool(ctx, &mcp.CallToolParams{Name: strings.Fields(a.label)[0], Arguments: json.RawMessage(a.arguments)})
		note(a.label, result, err)
	}
	for _, uri := range []string{"schema://database", "table://customers/sample", "table://products/sample", "table://orders/sample", "table://order_items/sample", "table://reviews/sample"} {
		result, err := s.ReadResource(ctx, &mcp.ReadResourceParams{URI: uri})
		note(uri, result, err)
	}
	completed, err := s.Complete(ctx, &mcp.CompleteParams{
		Ref: &mcp.CompleteReference{Type: "ref/resource", URI: "table://{table}/sample"}, Argument: mcp.CompleteParamsArgument{Name: "table"},
	})
	note("table://{table}/sample", completed, err)
	for _, name := range []string{"monthly_report", "product_deep_dive"} {
		result, err := s.GetPrompt(ctx, &mcp.GetPromptParams{Name: name, Arguments: map[string]string{"month": "2025-12", "keyword": "枕"}})
		note(name, result, err)
	}
	return o
}

// A narrower file, with switches and a role that lies between the built-in ones.
const narrower = `{
	"version": 1, "default_role": "stocker",
	"roles": {
		"stocker": {"scopes": ["shop:read", "shop:write"],
			"entities": {"*": ["read"], "customers": [], "sales": [], "products": ["read", "update", "restock_product"]}},
		"admin": {"scopes": ["shop:read", "shop:write"], "entities": {"*": ["*"]}}
	},
	"operation_tools": ["cancel_order"],
	"off": {"delete_record": ["*"], "update_record": ["orders"], "execute_entity": ["orders"], "aggregate_records": ["products"]}
}`

func TestEveryRoleGetsTheSameOnStdioAndOverHTTP(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		role, user, file string
		// A label is allowed if it matches allow and not except.
		allow, except string
	}{
		{"anonymous", "visitor", "", `^search_|^describe_entities|^(read|aggregate)_records (products|reviews)|^table://(products|reviews)/`, `^$`},
		{"staff", "clerk", "", `.`, `^(create|update|delete)_record|^execute_entity|^restock_product|^cancel_order`},
		{"admin", "manager", "", `.`, `^$`},
		{"stocker", "clerk", narrower, `^search_|^describe_entities|^(read|aggregate)_records|^table://|^(update_record|execute_entity) products`, `customers|sales|{table}|aggregate_records products`},
		{"admin", "manager", narrower, `.`, `^delete_record|^(update_record|execute_entity) orders|^aggregate_records products|^restock_product`},
	} {
		var args []string
		if c.file != "" {
			args = []string{"-access", write(t, c.file)}
		}
		t.Run(c.role, func(t *testing.T) {
			t.Parallel()
			testkit.Eras(t, func(t *testing.T, era string) {
				s := serve(t, args...)
				local := explore(t, child(t, era, append([]string{"-role", c.role}, args...)...))
				remote := explore(t, s.connect(t, era, s.signIn(t, c.user, "shop:read", "shop:write").Token.AccessToken))
				if !slices.Equal(local.listed, remote.listed) {
					t.Errorf("listed on stdio: %v\nover HTTP: %v", local.listed, remote.listed)
				}
				var usable []string
				for _, label := range slices.Sorted(maps.Keys(local.answers)) {
					if local.answers[label] != remote.answers[label] {
						t.Errorf("%s on stdio: %.300s\nover HTTP: %.300s", label, local.answers[label], remote.answers[label])
					}
					want := regexp.MustCompile(c.allow).MatchString(label) && !regexp.MustCompile(c.except).MatchString(label)
					if slices.Contains(local.allowed, label) != want {
						t.Errorf("%s: want allowed = %t, got %.300s", label, want, local.answers[label])
					}
					if want {
						usable = append(usable, strings.Fields(label)[0])
					}
				}
				if slices.Sort(local.listed); !slices.Equal(local.listed, slices.Compact(usable)) {
					t.Errorf("listed: %v\nusable: %v", local.listed, usable)
				}
				describesWhatIsAllowed(t, local)
			})
		})
	}
}

func describesWhatIsAllowed(t *testing.T, o outcome) {
	t.Helper()
	var answer struct {
		StructuredContent struct {
			Entities []struct {
				Name  string
				Tools []string
			}
		}
	}
	shoptest.Must(t, json.Unmarshal([]byte(o.answers["describe_entities"]), &answer))
	var described []string
	for _, entity := range answer.StructuredContent.Entities {
		for _, tool := range entity.Tools {
			described = append(described, tool+" "+entity.Name)
		}
	}
	allowed := slices.DeleteFunc(slices.Clone(o.allowed), func(label string) bool { return !strings.Contains(label, " ") })
	slices.Sort(described)
	if slices.Sort(allowed); !slices.Equal(described, allowed) {
		t.Errorf("described: %v\n  allowed: %v", described, allowed)
	}
}

func TestAWriteNeedsTheScopeAsWellAsTheRole(t *testing.T) {
	t.Parallel()
	s := serve(t)
	bearer := "Bearer " + s.signIn(t, "manager", "shop:read").Token.AccessToken
	session := s.post(t, testkit.Initialize, "Authorization", bearer).Header.Get("Mcp-Session-Id")
	writes := regexp.MustCompile(`^(add|create|update|delete|execute|restock|cancel)_`)
	for _, a := range attempts() {
		call := testkit.RPC("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, strings.Fields(a.label)[0], a.arguments))
		reply := s.post(t, call, "Authorization", bearer, "Mcp-Session-Id", session)
		if challenged := strings.Contains(reply.Header.Get("WWW-Authenticate"), "shop:write"); challenged != writes.MatchString(a.label) || challenged == (reply.Status == 200) {
			t.Errorf("%s: %d %.200s", a.label, reply.Status, reply.Body)
		}
	}
}

func TestAnonymousFindsNoSideDoor(t *testing.T) {
	t.Parallel()
	s := child(t, testkit.StatelessEra)
	for _, arguments := range []string{
		`{"entity":"Customers"}`, `{"entity":"customers "}`, `{"entity":"main.customers"}`, `{"entity":"\u0063ustomers"}`,
		`{"entity":"products","entity":"customers"}`, `{"entity":"customers","entity":"products"}`, `{"entity":"products","ENTITY":"customers"}`,
		`{"Entity":"customers"}`, `{"entity":["customers"]}`, `{"entity":"reviews","fields":["email"]}`, `{"entity":"logins"}`,
	} {
		result, err := s.CallTool(t.Context(), &mcp.CallToolParams{Name: "read_records", Arguments: json.RawMessage(arguments)})
		if _, refused := errors.AsType[*jsonrpc.Error](err); !refused && (err != nil || !result.IsError) {
			t.Errorf("%s: got %v, %v", arguments, result, err)
		}
	}
	for _, uri := range []string{"table://%63ustomers/sample", "TABLE://customers/sample", "table://products/../customers/sample", "table://products/sample?table=orders"} {
		if _, err := s.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: uri}); err == nil {
			t.Errorf("%s can be read", uri)
		}
	}
	shoptest.Refused(t, s, "read_records", `{"entity":"product"}`, "use one of: products, reviews")
}

func TestOnlyReadersOfCustomersLearnWhoWroteAReview(t *testing.T) {
	t.Parallel()
	for role, want := range map[string]bool{"anonymous": false, "staff": true} {
		s := child(t, testkit.StatelessEra, "-role", role)
		for _, a := range []attempt{{"read_records", `{"entity":"reviews"}`}, {"describe_entities", `{}`}} {
			if answer := shoptest.Call[json.RawMessage](t, s, a.label, a.arguments); strings.Contains(string(answer), "customer_id") != want {
				t.Errorf("%s, %s: %.300s", role, a.label, answer)
			}
		}
		sample, err := s.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "table://reviews/sample"})
		if shoptest.Must(t, err); strings.Contains(sample.Contents[0].Text, "customer_id") != want {
			t.Errorf("%s, the sample: %.300s", role, sample.Contents[0].Text)
		}
		for _, a := range []attempt{
			{"read_records", `"fields":["customer_id"]`},
			{"read_records", `"filter":{"all":[{"field":"customer_id","op":"eq","value":1}]}`},
			{"read_records", `"order_by":[{"field":"customer_id"}]`},
			{"aggregate_records", `"measures":[{"function":"max","field":"customer_id"}]`},
			{"aggregate_records", `"measures":[{"function":"count"}],"group_by":["customer_id"]`},
		} {
			if arguments := `{"entity":"reviews",` + a.arguments + `}`; want {
				shoptest.Call[struct{}](t, s, a.label, arguments)
			} else {
				shoptest.Refused(t, s, a.label, arguments, `"customer_id"`)
			}
		}
	}
}

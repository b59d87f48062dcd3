package access

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/backoffice"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/tools"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
)

func load(t *testing.T, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestThePolicyFitsTheServer(t *testing.T) {
	f, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	server := tools.NewServer(nil, &mcp.Implementation{Name: "shop"}, f.ReadsCustomers)
	backoffice.Add(server, nil, f.Offered, f.ReadsCustomers)
	if err := f.Policy().CheckAgainst(t.Context(), gosdk.Handler(server, nil)); err != nil {
		t.Error(err)
	}
}

func TestARuleNeedsEachEntityThatItDrawsOn(t *testing.T) {
	const tables = "customers products orders order_items reviews"
	for name, want := range map[string]string{
		"search_products": "products reviews", "search_reviews": "products reviews", "add_review": "products reviews",
		"customer_orders": "customers products orders order_items", "sales_summary": "sales",
		"top_products": "products reviews sales", "monthly_report": "products reviews sales", "product_deep_dive": "products reviews sales",
		"list_tables": tables, "describe_table": tables, "table://{table}/sample": tables,
		"table://orders/sample": "orders", "schema://database": tables + " sales",
	} {
		var needed []string
		for entity := range strings.FieldsSeq(tables + " sales") {
			p := (&File{Roles: map[string]Role{"r": {Entities: map[string][]string{"*": {"*"}, entity: {}}}}}).Policy()
			maps.Copy(p.Tools, p.Prompts)
			maps.Copy(p.Tools, p.Resources)
			if verdict, _ := p.Tools[name].IfCaller(t.Context(), reqctx.Principal{Roles: []string{"r"}}); !reflect.DeepEqual(verdict, mcpmw.Allow()) {
				needed = append(needed, entity)
			}
		}
		if got := strings.Join(needed, " "); got != want {
			t.Errorf("%s needs %s, want %s", name, got, want)
		}
	}
}

func TestAFileSavedOnWindowsReadsTheSame(t *testing.T) {
	clean := strings.ReplaceAll(string(defaultFile), "staff", "店員")
	want, err := load(t, clean)
	if err != nil || want.DefaultRole != "店員" {
		t.Fatal(want, err)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"CRLF": crlf, "UTF-8 with a mark": "\uFEFF" + crlf, "UTF-16": utf16} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEachFaultIsNamed(t *testing.T) {
	_, err := load(t, `{
		"version": 2, "default_role": "boss",
		"roles": {
			"a": {"scopes": ["shop:raed"], "entities": {"Products": ["read"], "orders": ["restock_product"], "sales": ["delete"]}},
			"b ": {"scopes": ["shop:read"], "entities": {"products": ["update"]}}
		},
		"operation_tools": ["refund"],
		"off": {"add_review": ["*"], "describe_entities": ["orders"], "read_records": [], "update_record": ["order"]}
	}`)
	want := []string{
		"version: must be 1",
		`default_role: there is no role "boss"; use one of: a, b `,
		`roles.a.scopes: there is no scope "shop:raed"`,
		"roles.a.scopes: every role needs shop:read",
		`roles.a.entities: there is no entity "Products"; use one of: customers, products,`,
		`roles.a.entities.orders: there is no action "restock_product"; use one of: read, create, update, delete, cancel_order, *`,
		`roles.a.entities.sales: there is no action "delete"; use one of: read, *`,
		`roles: the name "b " is empty, or starts or ends with a space`,
		`roles.b .entities.products: add "read"`,
		"roles.b .scopes: the role may change records, which needs shop:write too",
		`operation_tools: there is no operation "refund"; use one of: restock_product, cancel_order`,
		`off: there is no back-office tool "add_review"`,
		`off.describe_entities: there is no entity for this tool called "orders"; use one of: *`,
		"off.read_records: this switches nothing off",
		`off.update_record: there is no entity for this tool called "order"`,
	}
	if err == nil {
		t.Fatal("no fault")
	}
	got := strings.Split(err.Error(), "\n")
	if len(got) != len(want) {
		t.Fatalf("%d faults, want %d:\n%v", len(got), len(want), err)
	}
	for i := range got {
		if !strings.Contains(got[i], "access.json: "+want[i]) {
			t.Errorf(" got: %s\nwant: %s", got[i], want[i])
		}
	}
}

func TestTextThatIsNotAnAccessFile(t *testing.T) {
	for text, words := range map[string]string{
		"":                                      "line 1: unexpected EOF",
		"null":                                  "name at least one role",
		"[]":                                    "the file must be an object",
		"{\n\"version\": 1,\n}":                 "no comments or final commas",
		"{\n// roles\n}":                        "line 2: invalid character '/'",
		"{}{}":                                  "after top-level value",
		`{"roles":{"a":{},` + "\n" + `"a":{}}}`: "line 2: roles.a is given twice",
		`{"Off":{}}`:                            `unknown member "Off"`,
		`{"roles":{"a":{"scope":[]}}}`:          `unknown member "scope"`,
		`{"off":{"delete_record":true}}`:        "off.delete_record must be a list",
		`{"version":"1"}`:                       "version must be a whole number",
		"{\"default_role\":\"\x93\x58\"}":       "save the file as UTF-8",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", text, err, words)
		}
	}
}

// FuzzParse holds that whatever passes the checks compiles to a policy that mcpmw takes.
func FuzzParse(f *testing.F) {
	f.Add(defaultFile)
	f.Add([]byte(`{"version":1,"roles":{"a":{"scopes":["shop:read"],"entities":{"*":null}}},"off":{"read_records":["*"]}}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, faults := parse(data)
		if faults != nil {
			return
		}
		if _, err := mcpmw.NewAuthorizer(mcpmw.AuthorizerConfig{Policy: *file.Policy()}); err != nil {
			t.Error(err)
		}
	})
}

package tools_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/tools"
)

func start(t *testing.T) (*store.DB, *mcp.ClientSession) {
	t.Helper()
	db := shoptest.Open(t)
	return db, shoptest.Connect(t, tools.NewServer(db, &mcp.Implementation{Name: "shop"}, shoptest.Anyone))
}

func same(t *testing.T, what string, got, want []string) {
	t.Helper()
	if len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("%s\n got: %v\nwant: %v", what, got, want)
	}
}

func lines[T any](rows []T, format func(T) string) (all []string) {
	for _, row := range rows {
		all = append(all, format(row))
	}
	return all
}

func TestOnlyAddReviewIsNotReadOnly(t *testing.T) {
	_, client := start(t)
	list, err := client.ListTools(t.Context(), nil)
	shoptest.Must(t, err)
	same(t, "tools", lines(list.Tools, func(tool *mcp.Tool) string { return fmt.Sprint(tool.Name, " ", tool.Annotations.ReadOnlyHint) }), []string{
		"add_review false", "customer_orders true", "describe_table true", "list_tables true",
		"sales_summary true", "search_products true", "search_reviews true", "top_products true",
	})
	if text := client.InitializeResult().Instructions; !strings.Contains(text, "No tool takes SQL") || !strings.Contains(text, "say so") {
		t.Errorf("instructions: %s", text)
	}
}

func TestTables(t *testing.T) {
	_, client := start(t)
	type table struct {
		Name string
		Rows int
	}
	list := shoptest.Call[struct{ Tables []table }](t, client, "list_tables", `{}`)
	want := []table{{"customers", 1200}, {"products", 1358}, {"orders", 800}, {"order_items", len(shoptest.Data().Items)}, {"reviews", 400}}
	if !slices.Equal(list.Tables, want) {
		t.Errorf("tables = %v, want %v", list.Tables, want)
	}
	for _, table := range list.Tables {
		d := shoptest.Call[struct {
			Columns []store.Field
			Rows    []store.Record
		}](t, client, "describe_table", `{"table":"`+table.Name+`"}`)
		if len(d.Rows) != 3 || len(d.Rows[0]) != len(d.Columns) || d.Columns[0] != (store.Field{Name: "id", Type: "integer"}) {
			t.Errorf("%s: %+v", table.Name, d)
		}
	}
}

func TestSearchProducts(t *testing.T) {
	db, client := start(t)
	for arguments, rest := range map[string]string{
		`"keyword":"フライパン"`:                        "instr(name, 'フライパン') ORDER BY length(name), id",
		`"keyword":" 24cm　フライパン\t"`:                "instr(name, 'フライパン 24cm') ORDER BY length(name), id",
		`"keyword":"ﾌﾗｲﾊﾟﾝ ２４ＣＭ"`:                  "instr(name, 'フライパン 24cm') ORDER BY length(name), id",
		`"keyword":"%"`:                            "instr(name, '%') ORDER BY length(name), id",
		`"keyword":"家電 オルゼリカ","sort":"price_desc"`: "category = '家電' AND brand = 'オルゼリカ' ORDER BY price DESC, id",
		`"brand":"ヤスモリネ","category":"食品","min_price":530,"max_price":900,"sort":"price_asc"`: "brand = 'ヤスモリネ' AND category = '食品' AND price BETWEEN 530 AND 900 ORDER BY price, id",
		`"category":"寝具","in_stock":false`:  "category = '寝具' AND stock = 0 ORDER BY length(name), id",
		`"keyword":"ティッシュ","in_stock":true`: "instr(name, 'ティッシュ') AND stock ORDER BY length(name), id",
	} {
		found := shoptest.Call[store.Products](t, client, "search_products", `{"limit":50,`+arguments+`}`)
		same(t, arguments, lines(found.Products, func(p store.Product) string { return p.Name }), shoptest.SQL(t, db, "SELECT name FROM products WHERE "+rest))
	}
	for _, nothing := range []string{`{"keyword":"_"}`, `{"keyword":"フライパン 毛布"}`, `{"keyword":"' OR 1=1 --"}`, `{"max_price":0}`} {
		if found := shoptest.Call[store.Products](t, client, "search_products", nothing); found.Total != 0 || len(found.Products) != 0 {
			t.Errorf("%s finds %d products", nothing, found.Total)
		}
	}
	if all := shoptest.Call[store.Products](t, client, "search_products", `{}`); all.Total != 1358 || len(all.Products) != 20 {
		t.Errorf("no arguments give %d of %d products", len(all.Products), all.Total)
	}
	if last := shoptest.Call[store.Products](t, client, "search_products", `{"offset":1350}`); len(last.Products) != 8 {
		t.Errorf("the last page has %d products", len(last.Products))
	}
}

func TestSearchReviews(t *testing.T) {
	db, client := start(t)
	for query, method := range map[string]string{"プレゼント": "fts", "コスパ　満足して": "fts", "配送": "like", "品質 期待": "like", "満足 コスパ": "fts+like"} {
		found := shoptest.Call[store.Reviews](t, client, "search_reviews", `{"limit":50,"query":"`+query+`"}`)
		scan := "SELECT id FROM reviews WHERE instr(body, '" + strings.Join(strings.Fields(query), "') AND instr(body, '") + "') ORDER BY id DESC"
		want := shoptest.SQL(t, db, scan)
		same(t, query, lines(found.Reviews, func(r store.Review) string { return fmt.Sprint(r.ID) }), want[:min(50, len(want))])
		if found.Method != method || found.Total != int64(len(want)) {
			t.Errorf("%s: %d by %s, want %d by %s", query, found.Total, found.Method, len(want), method)
		}
	}
}

func TestAQuoteInAReviewSearchIsLiteral(t *testing.T) {
	_, client := start(t)
	added := shoptest.Call[store.Review](t, client, "add_review", `{"product_id":7,"customer_id":3,"rating":4,"body":"24\"の画面"}`)
	if found := shoptest.Call[store.Reviews](t, client, "search_reviews", `{"query":"24\"の"}`); !slices.Equal(found.Reviews, []store.Review{added}) {
		t.Errorf("found %+v, want %+v", found, added)
	}
}

func TestANewReviewIsFoundAtOnce(t *testing.T) {
	_, client := start(t)
	added := shoptest.Call[store.Review](t, client, "add_review", `{"product_id":7,"customer_id":3,"rating":4,"body":"雲のような手触り、ＵＳＢ付き"}`)
	for _, arguments := range []string{`{"query":"雲のような"}`, `{"query":"雲"}`, `{"query":"ＵＳＢ"}`, `{"product_id":7,"limit":1}`} {
		if found := shoptest.Call[store.Reviews](t, client, "search_reviews", arguments); len(found.Reviews) != 1 || found.Reviews[0] != added {
			t.Errorf("%s finds %+v, want %+v", arguments, found, added)
		}
	}
}

func TestCustomerOrders(t *testing.T) {
	db, client := start(t)
	who := strings.Split(shoptest.SQL(t, db, `SELECT c.id, email, name FROM customers c JOIN orders ON customer_id = c.id
		WHERE status = 'cancelled' AND (SELECT count(*) FROM orders WHERE customer_id = c.id) > 2 LIMIT 1`)[0], "|")
	const mine = " FROM orders o, order_items i WHERE order_id = o.id AND customer_id = ? "
	for _, arguments := range []string{
		`{"limit":50,"customer_id":` + who[0] + `}`,
		`{"limit":50,"email":" ` + strings.ToUpper(who[1]) + `"}`,
		`{"limit":50,"name":"` + strings.ReplaceAll(who[2], " ", "　") + `"}`,
		`{"limit":50,"name":"` + strings.ReplaceAll(who[2], " ", "") + `"}`,
	} {
		h := shoptest.Call[store.History](t, client, "customer_orders", arguments)
		same(t, arguments, lines(h.Orders, func(o store.Order) string { return fmt.Sprintf("%d|%s|%d|%d", o.ID, o.Status, len(o.Items), o.Total) }),
			shoptest.SQL(t, db, "SELECT o.id, status, count(*), sum(quantity * unit_price)"+mine+"GROUP BY o.id ORDER BY o.id DESC", who[0]))
		same(t, "spent", []string{fmt.Sprint(h.TotalSpent)}, shoptest.SQL(t, db, "SELECT sum(quantity * unit_price)"+mine+"AND status != 'cancelled'", who[0]))
	}
}

func TestSalesSummary(t *testing.T) {
	db, client := start(t)
	type summary struct{ Groups []store.Group }
	for by, key := range map[string]string{
		"month": "strftime('%Y-%m', ordered_on)", "category": "category", "brand": "brand", "prefecture": "prefecture", "status": "status",
	} {
		for period, limit := range map[string]string{"": "", `,"from":"2025-02","to":"2025-12"`: "AND ordered_on >= '2025-02-01' AND ordered_on < '2026-01-01'"} {
			groups := shoptest.Call[summary](t, client, "sales_summary", `{"group_by":"`+by+`"`+period+`}`).Groups
			groups = slices.DeleteFunc(groups, func(g store.Group) bool { return g.Orders == g.Cancelled && g.Revenue == 0 && g.Units == 0 })
			order := "4 DESC, 1"
			if by == "month" {
				order = "1"
			}
			same(t, by+period, lines(groups, func(g store.Group) string {
				return fmt.Sprintf("%s|%d|%d|%d", g.Group, g.Orders-g.Cancelled, g.Units, g.Revenue)
			}),
				shoptest.SQL(t, db, "SELECT "+key+`, count(DISTINCT o.id), sum(quantity), sum(quantity * unit_price)
					FROM orders o, order_items, products p, customers c
					WHERE order_id = o.id AND product_id = p.id AND customer_id = c.id AND status != 'cancelled' `+limit+" GROUP BY 1 ORDER BY "+order))
		}
	}
	groups := shoptest.Call[summary](t, client, "sales_summary", `{"group_by":"status"}`).Groups
	last := groups[len(groups)-1]
	same(t, "cancelled", []string{fmt.Sprintf("%s|%d|%d", last.Group, last.Orders, last.Revenue)},
		shoptest.SQL(t, db, "SELECT status, count(*), 0 FROM orders WHERE status = 'cancelled'"))
}

func TestTopProducts(t *testing.T) {
	db, client := start(t)
	const sold = " FROM order_items WHERE order_id NOT IN (SELECT id FROM orders WHERE status = 'cancelled') "
	for _, c := range []struct {
		arguments, query string
		figure           func(store.Ranked) any
	}{
		{`{}`, "SELECT product_id, sum(quantity * unit_price)" + sold + "GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10", func(r store.Ranked) any { return r.Revenue }},
		{`{"by":"units","limit":3,"from":"2026-01"}`, "SELECT product_id, sum(quantity)" + sold +
			"AND order_id IN (SELECT id FROM orders WHERE ordered_on LIKE '2026%') GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3", func(r store.Ranked) any { return r.Units }},
		{`{"by":"rating","min_reviews":3}`, "SELECT product_id, round(1.0 * sum(rating) / count(*), 2) FROM reviews GROUP BY 1 HAVING count(*) > 2 ORDER BY 2 DESC, count(*) DESC, 1 LIMIT 10",
			func(r store.Ranked) any { return r.Rating }},
	} {
		top := shoptest.Call[struct{ Products []store.Ranked }](t, client, "top_products", c.arguments)
		same(t, c.arguments, lines(top.Products, func(r store.Ranked) string { return fmt.Sprint(r.ID, "|", c.figure(r)) }), shoptest.SQL(t, db, c.query))
	}
}

func TestABadArgumentIsToldWhatIsAllowed(t *testing.T) {
	db, client := start(t)
	for _, c := range [][3]string{
		{"describe_table", `{"table":"logins"}`, "one of customers products orders order_items reviews"},
		{"describe_table", `{}`, "describe_table takes {table: one of"},
		{"search_products", `{"sort":"cheap"}`, "one of relevance price_asc"},
		{"search_products", `{"sql":"SELECT 1"}`, "keyword?: text of up to 200 characters"},
		{"search_products", `{"limit":51}`, "limit?: a whole number of 1 to 50"},
		{"search_products", `{"min_price":"cheap"}`, "min_price?: a whole number of 0 to"},
		{"search_products", `{"category":"food"}`, "use one of: 日用品, 食品"},
		{"search_products", `{"brand":"x"}`, "use one of: オルゼリカ"},
		{"search_products", `{"min_price":2,"max_price":1}`, "min_price must not be more than max_price"},
		{"search_products", `{"keyword":"` + strings.Repeat("a ", 21) + `"}`, "up to 20 terms"},
		{"search_reviews", `{"query":"　"}`, "give a query"},
		{"customer_orders", `{}`, "exactly one of"},
		{"customer_orders", `{"customer_id":1,"name":"葵"}`, "exactly one of"},
		{"customer_orders", `{"customer_id":9999}`, "no customer matches"},
		{"customer_orders", `{"name":"%"}`, "no customer matches"},
		{"customer_orders", `{"name":"葵"}`, "several customers match; give more of the name, or one customer_id: "},
		{"sales_summary", `{"group_by":"week"}`, "one of month category brand prefecture status"},
		{"sales_summary", `{"group_by":"month","from":"2025-13"}`, "YYYY-MM"},
		{"sales_summary", `{"group_by":"month","from":"2025-03","to":"2025-02"}`, "from must not be later"},
		{"top_products", `{"by":"price"}`, "one of revenue units rating"},
		{"add_review", `{"product_id":1,"customer_id":1,"rating":6,"body":"x"}`, "rating: a whole number of 1 to 5"},
		{"add_review", `{"product_id":1,"customer_id":1,"rating":5,"body":" \n"}`, "body has 1 to 2000 characters"},
		{"add_review", `{"product_id":1,"customer_id":1,"rating":5,"body":"a\u0000b"}`, "NUL"},
		{"add_review", `{"product_id":9999,"customer_id":1,"rating":5,"body":"x"}`, "product_id must be the id of a record of products"},
		{"add_review", `{"product_id":1,"customer_id":9999,"rating":5,"body":"x"}`, "customer_id must be the id of a record of customers"},
	} {
		shoptest.Refused(t, client, c[0], c[1], c[2])
	}
	same(t, "reviews", shoptest.SQL(t, db, "SELECT count(*) FROM reviews"), []string{"400"})
	longest := shoptest.Call[store.Review](t, client, "add_review", `{"product_id":1,"customer_id":1,"rating":5.0,"body":"`+strings.Repeat("良", 2000)+`"}`)
	if n := utf8.RuneCountInString(longest.Body); n != 2000 {
		t.Errorf("the longest review kept %d characters", n)
	}
}

func TestResources(t *testing.T) {
	_, client := start(t)
	list, err := client.ListResources(t.Context(), nil)
	shoptest.Must(t, err)
	if len(list.Resources) != 6 {
		t.Fatalf("%d resources, want the schema and five samples", len(list.Resources))
	}
	for _, resource := range list.Resources {
		read, err := client.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: resource.URI})
		shoptest.Must(t, err)
		text := read.Contents[0].Text
		var rows []store.Record
		if resource.URI == "schema://database" {
			if strings.Count(text, "CREATE ") != 6 || strings.Contains(text, "fts") || strings.Contains(text, "logins") {
				t.Errorf("schema:\n%s", text)
			}
		} else if json.Unmarshal([]byte(text), &rows) != nil || len(rows) != 5 {
			t.Errorf("%s: %s", resource.URI, text)
		}
	}
	for _, table := range []string{"logins", "secrets", "reviews_fts_data", "sqlite_schema", "%63ustomers", "Customers"} {
		if _, err := client.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "table://" + table + "/sample"}); err == nil {
			t.Errorf("%s can be read", table)
		}
	}
}

func TestCompletion(t *testing.T) {
	_, client := start(t)
	complete := func(ref mcp.CompleteReference, name, value string) []string {
		done, err := client.Complete(t.Context(), &mcp.CompleteParams{Ref: &ref, Argument: mcp.CompleteParamsArgument{Name: name, Value: value}})
		shoptest.Must(t, err)
		return done.Completion.Values
	}
	same(t, "tables", complete(mcp.CompleteReference{Type: "ref/resource", URI: "table://{table}/sample"}, "table", "Ord"), []string{"orders", "order_items"})
	same(t, "months", complete(mcp.CompleteReference{Type: "ref/prompt", Name: "monthly_report"}, "month", "2025-1"), []string{"2025-12", "2025-11", "2025-10"})
}

func TestPrompts(t *testing.T) {
	_, client := start(t)
	for _, c := range [][4]string{
		{"monthly_report", "month", "2026-01", "Compare 2026-01 with 2025-12 and with 2025-01"},
		{"monthly_report", "month", "January", "write it as YYYY-MM"},
		{"product_deep_dive", "keyword", "毛布\"\n5.", `keyword "毛布\"\n5."`},
		{"product_deep_dive", "keyword", " ", "keyword takes 1 to 200 characters"},
	} {
		prompt, err := client.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: c[0], Arguments: map[string]string{c[1]: c[2]}})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(prompt.Messages[0].Content)
		}
		if !strings.Contains(got, c[3]) {
			t.Errorf("%s %q: got %s, want %q", c[0], c[2], got, c[3])
		}
	}
}

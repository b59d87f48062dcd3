package backoffice_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/backoffice"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
)

func start(t *testing.T, offered func(backoffice.Use) bool) (*store.DB, *mcp.ClientSession) {
	t.Helper()
	db, server := shoptest.Open(t), mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	backoffice.Add(server, db, func(_ context.Context, use backoffice.Use) bool { return offered(use) }, shoptest.Anyone)
	return db, shoptest.Connect(t, server)
}

func everything(backoffice.Use) bool { return true }

type changed struct{ Record store.Record }

// same compares some fields of records with the rows of a test's own query.
func same(t *testing.T, what string, records []store.Record, fields string, want []string) {
	t.Helper()
	var got []string
	for _, record := range records {
		var values []string
		for name := range strings.FieldsSeq(fields) {
			if n, ok := record[name].(float64); ok && n == float64(int64(n)) {
				record[name] = int64(n)
			}
			values = append(values, fmt.Sprint(record[name]))
		}
		got = append(got, strings.Join(values, "|"))
	}
	if len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("%s\n got: %v\nwant: %v", what, got, want)
	}
}

func TestHintsAreTrue(t *testing.T) {
	_, client := start(t, everything)
	list, err := client.ListTools(t.Context(), nil)
	shoptest.Must(t, err)
	var got []string
	for _, tool := range list.Tools {
		got = append(got, fmt.Sprint(tool.Name, " ", tool.Annotations.ReadOnlyHint, " ", *tool.Annotations.DestructiveHint))
	}
	want := []string{
		"aggregate_records true false", "cancel_order false true", "create_record false false", "delete_record false true", "describe_entities true false",
		"execute_entity false true", "read_records true false", "restock_product false false", "update_record false true",
	}
	if !slices.Equal(got, want) {
		t.Errorf("name, read-only, destructive = %v", got)
	}
}

func TestOnlyWhatIsOfferedIsDescribed(t *testing.T) {
	_, client := start(t, func(use backoffice.Use) bool {
		return use.Entity == "reviews" && use.Tool == backoffice.Read || use.Entity == "products" && use.Tool != backoffice.Delete
	})
	type entity struct {
		Name       string
		Tools      []string
		Fields     []struct{ References string }
		Operations []struct{ Name, Parameters string }
	}
	got := fmt.Sprint(shoptest.Call[struct{ Entities []entity }](t, client, backoffice.Describe, `{}`).Entities)
	want := "[{products [read_records aggregate_records create_record update_record execute_entity] [{} {} {} {} {} {}] " +
		"[{restock_product {id: a whole number of 1 to 1000000000; quantity: a whole number of 1 to 100000}}]} " +
		"{reviews [read_records] [{} {products} {} {} {} {}] []}]"
	if got != want {
		t.Errorf(" got: %s\nwant: %s", got, want)
	}
	shoptest.Refused(t, client, backoffice.Read, `{"entity":"Orders"}`, "use one of: products, reviews")
}

func TestRead(t *testing.T) {
	db, client := start(t, everything)
	for arguments, rest := range map[string]string{
		`"filter":{"all":[{"field":"price","op":"ge","value":10000},{"field":"stock","op":"lt","value":"40"}]},"order_by":[{"field":"price","descending":true}]`: "price >= 10000 AND stock < 40 ORDER BY price DESC, id",
		`"filter":{"all":[{"field":"id","op":"in","value":[5,3,9999]}]}`:                                                                                         "id IN (3, 5)",
		`"filter":{"all":[{"field":"id","op":"le","value":4},{"field":"id","op":"ne","value":2}]}`:                                                               "id IN (1, 3, 4)",
		`"filter":{"all":[{"field":"name","op":"contains","value":"% t"}]}`:                                                                                      "name GLOB '*% T*'",
		`"filter":{"all":[{"field":"name","op":"starts_with","value":"カゼリモ 枕"}]}`:                                                                                "name GLOB 'カゼリモ 枕*'",
		`"filter":{"all":[{"field":"id","op":"gt","value":1}],"any":[{"field":"id","op":"lt","value":3},{"field":"price","op":"eq","value":160}]}`:               "id = 2 OR price = 160",
	} {
		page := shoptest.Call[store.Page](t, client, backoffice.Read, `{"entity":"products","fields":["id","name"],`+arguments+`}`)
		same(t, arguments, page.Records, "id name price", shoptest.SQL(t, db, "SELECT id, name, '<nil>' FROM products WHERE "+rest))
	}
}

func TestPagesCoverEachRecordOnce(t *testing.T) {
	db, client := start(t, everything)
	var all []store.Record
	for offset := 0; ; {
		page := shoptest.Call[store.Page](t, client, backoffice.Read, fmt.Sprintf(`{"entity":"reviews","order_by":[{"field":"rating"}],"limit":200,"offset":%d}`, offset))
		if all, offset = append(all, page.Records...), page.NextOffset; offset == 0 {
			break
		}
	}
	same(t, "reviews", all, "id body", shoptest.SQL(t, db, "SELECT id, body FROM reviews ORDER BY rating, id"))
}

func TestAggregate(t *testing.T) {
	db, client := start(t, everything)
	for _, c := range [][3]string{
		{`"entity":"orders","measures":[{"function":"count"},{"function":"count","field":"customer_id"},{"function":"max","field":"ordered_on"}]`,
			"count count_customer_id max_ordered_on", "SELECT 800, (SELECT count(*) FROM customers WHERE id IN (SELECT customer_id FROM orders)), ordered_on FROM orders WHERE id = 800"},
		{`"entity":"sales","measures":[{"function":"count","field":"order_id"}],"filter":{"all":[{"field":"ordered_on","op":"ge","value":"2025-02-10"},
			{"field":"month","op":"le","value":"2026-07"},{"field":"status","op":"in","value":["pending","shipped","cancelled"]}]}`,
			"count_order_id", "SELECT count(*) FROM orders WHERE ordered_on > '2025-02-09' AND status != 'delivered'"},
		{`"entity":"products","group_by":["category","brand"],"limit":90,"measures":[{"function":"min","field":"price"},{"function":"avg","field":"stock"}]`,
			"category brand min_price avg_stock", "SELECT category, brand, min(price), round(total(stock) / count(*), 4) FROM products GROUP BY 1, 2 ORDER BY 1, 2"},
		{`"entity":"sales","group_by":["product_id"],"measures":[{"function":"sum","field":"revenue"}],"order_by":[{"field":"sum_revenue","descending":true}],"limit":5,
			"filter":{"all":[{"field":"month","op":"starts_with","value":"2025"}]}`,
			"product_id sum_revenue", `SELECT product_id, sum(quantity * unit_price) FROM order_items, orders o
			WHERE order_id = o.id AND status != 'cancelled' AND ordered_on LIKE '2025%' GROUP BY 1 ORDER BY 2 DESC LIMIT 5`},
	} {
		same(t, c[0], shoptest.Call[store.Page](t, client, backoffice.Aggregate, "{"+c[0]+"}").Records, c[1], shoptest.SQL(t, db, c[2]))
	}
}

func TestCreateUpdateDelete(t *testing.T) {
	db, client := start(t, everything)
	const (
		text    = `'); DROP TABLE reviews; --`
		indexed = "SELECT count(*) FROM reviews_fts(?)"
	)
	found := func() string {
		return fmt.Sprint(shoptest.SQL(t, db, indexed, "DROP"), shoptest.SQL(t, db, indexed, "雲のよう"))
	}
	for _, c := range [][4]string{
		{backoffice.Create, `"values":{"product_id":1,"customer_id":2,"rating":5,"body":"` + text + `"}`, "401|5|" + text, "[1] [0]"},
		{backoffice.Update, `"id":401,"values":{"rating":2,"body":"雲のようです"}`, "401|2|雲のようです", "[0] [1]"},
		{backoffice.Delete, `"id":401`, "401|2|雲のようです", "[0] [0]"},
	} {
		record := shoptest.Call[changed](t, client, c[0], `{"entity":"reviews",`+c[1]+`}`).Record
		same(t, c[0], []store.Record{record}, "id rating body", c[2:3])
		if found() != c[3] {
			t.Errorf("after %s the index finds %s, want %s", c[0], found(), c[3])
		}
	}
}

func TestOperations(t *testing.T) {
	db, client := start(t, everything)
	for _, run := range []func(entity, operation, parameters string) store.Record{
		func(_, operation, parameters string) store.Record {
			return shoptest.Call[changed](t, client, operation, parameters).Record
		},
		func(entity, operation, parameters string) store.Record {
			return shoptest.Call[changed](t, client, backoffice.Execute, fmt.Sprintf(`{"entity":%q,"operation":%q,"parameters":%s}`, entity, operation, parameters)).Record
		},
	} {
		want := shoptest.SQL(t, db, "SELECT stock + 12 FROM products WHERE id = 9")
		same(t, "restocked", []store.Record{run("products", "restock_product", `{"id":9,"quantity":12}`)}, "stock", want)

		id := shoptest.SQL(t, db, "INSERT INTO orders (customer_id) VALUES (1) RETURNING id")[0]
		shoptest.SQL(t, db, "INSERT INTO order_items VALUES (NULL, ?1, 1, 2, 100), (NULL, ?1, 1, 3, 100), (NULL, ?1, 2, 1, 100)", id)
		want = shoptest.SQL(t, db, "SELECT stock + CASE id WHEN 1 THEN 5 WHEN 2 THEN 1 ELSE 0 END FROM products")
		same(t, "cancelled", []store.Record{run("orders", "cancel_order", `{"id":`+id+`}`)}, "status", []string{"cancelled"})
		shoptest.Refused(t, client, "cancel_order", `{"id":`+id+`}`, "only a pending order")
		if !slices.Equal(shoptest.SQL(t, db, "SELECT stock FROM products"), want) {
			t.Error("the order's items did not go back in stock, once")
		}
	}
}

func TestBadCallsSayWhatIsAllowedAndChangeNothing(t *testing.T) {
	db, client := start(t, everything)
	const changes = "SELECT total_changes()"
	before := shoptest.SQL(t, db, changes)
	const fields = "use one of: id, name, brand, category, price, stock"
	for _, c := range [][3]string{
		{backoffice.Read, `"entity":"logins"`, "use one of: customers, products, orders, order_items, reviews, sales"},
		{backoffice.Read, `"entity":"products, customers"`, "there is no entity"},
		{backoffice.Read, `"entity":"products","fields":["(SELECT email FROM customers)"]`, fields},
		{backoffice.Read, `"entity":"products","order_by":[{"field":"1; --"}]`, fields},
		{backoffice.Read, `"entity":"products","filter":{"any":[{"field":"1=1 OR id","op":"eq","value":1}]}`, fields},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"id","op":"LIKE","value":1}]}`, "one of eq ne lt"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"id","op":"eq","value":"1 OR 1=1"}]}`, "id takes a whole number"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"id","op":"eq","value":1.5}]}`, "id takes a whole number"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"name","op":"eq","value":null}]}`, "value: a number or text"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"name","op":"eq","value":1}]}`, "name takes text"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"id","op":"contains","value":1}]}`, "for text also contains"},
		{backoffice.Read, `"entity":"products","filter":{"all":[{"field":"id","op":"in","value":[]}]}`, "a list of 1 to 100"},
		{backoffice.Read, `"entity":"products","filter":"price > 1"`, "filter?: {all?: a list of up to 20 items"},
		{backoffice.Read, `"entity":"orders","filter":{"all":[{"field":"ordered_on","op":"ge","value":"2026/07/01"}]}`, "a date such as 2026-07-31"},
		{backoffice.Read, `"entity":"reviews","filter":{"all":[{"field":"written_on","op":"le","value":"2026-07"}]}`, "use starts_with"},
		{backoffice.Read, `"entity":"customers","filter":{"all":[{"field":"joined_on","op":"starts_with","value":"2023/"}]}`, "a date such as"},
		{backoffice.Read, `"entity":"sales","filter":{"all":[{"field":"month","op":"eq","value":"2026-7"}]}`, "a month such as 2026-07"},
		{backoffice.Read, `"entity":"orders","filter":{"all":[{"field":"status","op":"in","value":["pending","canceled"]}]}`, "delivered or cancelled"},
		{backoffice.Read, `"entity":"products","limit":201`, "1 to 200"},
		{backoffice.Aggregate, `"entity":"products","measures":[{"function":"sum","field":"name"}]`, "only count, min and max"},
		{backoffice.Aggregate, `"entity":"products","measures":[{"function":"sum"}]`, fields},
		{backoffice.Aggregate, `"entity":"products","measures":[{"function":"count"}],"group_by":["random()"]`, fields},
		{backoffice.Aggregate, `"entity":"products","measures":[{"function":"count"}],"order_by":[{"field":"price"}]`, "use one of: count"},
		{backoffice.Create, `"entity":"products","values":{"name":"x"}`, "also needs: brand, category, price"},
		{backoffice.Create, `"entity":"customers","values":{"name":"x","email":"CUSTOMER0001@example.com","prefecture":"x"}`, "the same customers.email"},
		{backoffice.Create, `"entity":"sales","values":{"units":1}`, "can only be read"},
		{backoffice.Update, `"entity":"products","id":1,"values":{"price = 0, stock":1}`, fields},
		{backoffice.Update, `"entity":"products","id":1,"values":{"id":2}`, "the shop sets id"},
		{backoffice.Update, `"entity":"products","id":1,"values":{}`, "give one or more of name"},
		{backoffice.Update, `"entity":"products","id":1,"values":{"price":-1}`, "price is 0 to 100000000"},
		{backoffice.Update, `"entity":"products","id":9999,"values":{"price":1}`, "no record with that id"},
		{backoffice.Update, `"entity":"orders","id":1,"values":{"status":"lost"}`, "pending, shipped, delivered or cancelled"},
		{backoffice.Update, `"entity":"orders","id":1,"values":{"ordered_on":"2025-02-30"}`, "a date such as"},
		{backoffice.Update, `"entity":"orders","id":1,"values":{"ordered_on":"now"}`, "a date such as"},
		{backoffice.Delete, `"entity":"orders","id":1`, "other records refer to orders 1"},
		{backoffice.Delete, `"entity":"sales","id":1`, "can only be read"},
		{backoffice.Execute, `"entity":"products","operation":"cancel_order","parameters":{"id":1}`, "restock_product on products, cancel_order on orders"},
		{backoffice.Execute, `"entity":"products","operation":"restock_product","parameters":{"id":1,"quantity":-5}`, "quantity: a whole number of 1 to 100000"},
		{backoffice.Execute, `"entity":"orders","operation":"cancel_order","parameters":{"id":9999}`, "no record with that id"},
	} {
		shoptest.Refused(t, client, c[0], "{"+c[1]+"}", c[2])
	}
	if after := shoptest.SQL(t, db, changes); !slices.Equal(before, after) {
		t.Errorf("changes went from %v to %v", before, after)
	}
}

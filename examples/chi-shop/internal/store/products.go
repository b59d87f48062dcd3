package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A Product is one size of one thing from one brand.
type Product struct {
	ID       int64   `json:"id"`
	Name     string  `json:"name"`
	Brand    string  `json:"brand"`
	Category string  `json:"category"`
	Price    int64   `json:"price" jsonschema:"in yen"`
	Stock    int64   `json:"stock"`
	Reviews  int64   `json:"reviews"`
	Rating   float64 `json:"rating,omitempty" jsonschema:"the mean of its reviews, 1 to 5"`

	stars int64 // the sum of its reviews' ratings
}

// ShortRating returns the mean rating to one decimal, with a half rounded up.
// Rating is rounded already, and rounding it again can be a tenth off.
func (p Product) ShortRating() string {
	tenths := (20*p.stars + p.Reviews) / max(1, 2*p.Reviews)
	return fmt.Sprintf("%d.%d", tenths/10, tenths%10)
}

const productColumns = `id, name, brand, category, price, stock,
	(SELECT count(*) FROM reviews WHERE product_id = p.id) AS review_count,
	(SELECT coalesce(round(avg(rating), 2), 0) FROM reviews WHERE product_id = p.id) AS mean_rating,
	(SELECT coalesce(sum(rating), 0) FROM reviews WHERE product_id = p.id)`

func (p *Product) fields() []any {
	return []any{&p.ID, &p.Name, &p.Brand, &p.Category, &p.Price, &p.Stock, &p.Reviews, &p.Rating, &p.stars}
}

// A ProductQuery picks products. Its zero fields ask for nothing.
type ProductQuery struct {
	Keyword, Brand, Category string
	MinPrice, MaxPrice       *int64
	InStock                  *bool
	Sort                     string
	Window
}

// Products is a window of the products that match.
type Products struct {
	Total    int64     `json:"total" jsonschema:"how many match in all"`
	Products []Product `json:"products"`
}

// SearchProducts finds the products that have every term of the keyword in
// their name, brand or category.
func (db *DB) SearchProducts(ctx context.Context, q ProductQuery) (found Products, err error) {
	// The shortest name has the least in it besides what was asked for.
	orders := map[string]string{
		"relevance": "length(name)", "price_asc": "price", "price_desc": "price DESC",
		"rating": "mean_rating DESC, review_count DESC", "reviews": "review_count DESC",
	}
	order, ok := orders[q.Sort]
	if !ok {
		return found, notOneOf("sort", q.Sort, slices.Sorted(maps.Keys(orders)))
	}
	where, err := db.productsWhere(ctx, q)
	if err != nil {
		return found, err
	}
	if found.Total, err = number(ctx, db.reader, "SELECT count(*) FROM products"+where.String(), where.args...); err != nil {
		return found, err
	}
	found.Products, err = collect(ctx, db.reader, (*Product).fields,
		"SELECT "+productColumns+" FROM products p"+where.String()+"ORDER BY "+order+", id LIMIT ? OFFSET ?", where.with(q.Limit, q.Offset)...)
	return found, err
}

func (db *DB) productsWhere(ctx context.Context, q ProductQuery) (*clause, error) {
	where := new(clause)
	terms, err := split(q.Keyword)
	if err != nil {
		return nil, err
	}
	for _, t := range terms {
		t.within(where, "name || ' ' || brand || ' ' || category")
	}
	for _, facet := range [][2]string{{"brand", q.Brand}, {"category", q.Category}} {
		name, value := facet[0], strings.TrimSpace(facet[1])
		if value == "" {
			continue
		}
		known, err := db.distinct(ctx, name)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(norm.NFKC.String(k), norm.NFKC.String(value)) })
		if i < 0 {
			return nil, notOneOf(name, value, known)
		}
		where.and(name+" = ?", known[i])
	}
	if q.MinPrice != nil && q.MaxPrice != nil && *q.MinPrice > *q.MaxPrice {
		return nil, errors.New("min_price must not be more than max_price")
	}
	if q.MinPrice != nil {
		where.and("price >= ?", *q.MinPrice)
	}
	if q.MaxPrice != nil {
		where.and("price <= ?", *q.MaxPrice)
	}
	if q.InStock != nil {
		where.and("(stock > 0) = ?", *q.InStock)
	}
	return where, nil
}

// Categories returns the categories, in the catalog's order.
func (db *DB) Categories(ctx context.Context) ([]string, error) { return db.distinct(ctx, "category") }

func (db *DB) distinct(ctx context.Context, field string) ([]string, error) {
	return column[string](ctx, db.reader, "SELECT "+field+" FROM products GROUP BY 1 ORDER BY min(id)")
}

// Product returns the product with this id, and whether there is one.
func (db *DB) Product(ctx context.Context, id int64) (Product, bool, error) {
	found, err := collect(ctx, db.reader, (*Product).fields, "SELECT "+productColumns+" FROM products p WHERE id = ?", id)
	if len(found) == 0 {
		return Product{}, false, err
	}
	return found[0], true, err
}

// A term is a word to look for, as typed and in its usual form. The two
// differ for full-width digits and half-width kana, which Japanese keyboards give.
type term struct{ typed, usual string }

// The limits of a search.
const (
	maxQuery = 200
	maxTerms = 20
)

// split cuts text at every kind of space, the ideographic one included.
func split(text string) ([]term, error) {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	if len(words) > maxTerms || len([]rune(text)) > maxQuery {
		return nil, fmt.Errorf("a search takes up to %d terms and %d characters", maxTerms, maxQuery)
	}
	terms := make([]term, len(words))
	for i, word := range words {
		terms[i] = term{word, norm.NFKC.String(word)}
	}
	return terms, nil
}

// within asks that the SQL expression text hold the term.
func (t term) within(where *clause, text string) {
	where.and(text+like+" OR "+text+like, containing(t.typed), containing(t.usual))
}

package web

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
)

const perPage = 24

type catalogPage struct {
	store.Products
	pager
	Keyword, Category string
	Categories        []string
}

func (s *Site) catalog(w http.ResponseWriter, r *http.Request) {
	page := catalogPage{Keyword: r.FormValue("q"), Category: r.FormValue("category")}
	query := store.ProductQuery{Keyword: page.Keyword, Category: page.Category, Sort: "relevance", Window: window(r)}
	if page.Keyword == "" {
		query.Sort = "reviews"
	}
	var err error
	if page.Categories, err = s.db.Categories(r.Context()); err == nil {
		page.Products, err = s.db.SearchProducts(r.Context(), query)
	}
	switch {
	case errors.Is(err, store.ErrDatabase):
		s.fail(w, r, err)
	case err != nil:
		s.render(w, r, http.StatusBadRequest, "message", "That search cannot be made", toCatalog(err.Error()))
	default:
		page.pager = newPager(r, page.Total)
		s.renderPaged(w, r, "catalog", "Products", page.pager, page)
	}
}

type productPage struct {
	pager
	Product store.Product
	Reviews []store.Review
}

func (s *Site) product(w http.ResponseWriter, r *http.Request) {
	id, _ := strconv.ParseInt(chi.URLParam(r, "id"), 10, 64) // what is not a number finds nothing
	product, found, err := s.db.Product(r.Context(), id)
	var reviews store.Reviews
	if found {
		reviews, err = s.db.SearchReviews(r.Context(), "", id, window(r))
	}
	switch {
	case err != nil:
		s.fail(w, r, err)
	case !found:
		s.notFound(w, r)
	default:
		p := newPager(r, reviews.Total)
		s.renderPaged(w, r, "product", product.Name, p, productPage{p, product, reviews.Reviews})
	}
}

// renderPaged renders one page of a list, unless the list ends before it.
func (s *Site) renderPaged(w http.ResponseWriter, r *http.Request, name, title string, p pager, page any) {
	if p.Number > p.Last {
		text := fmt.Sprintf("There is no such page. This list ends at page %d.", p.Last)
		s.render(w, r, http.StatusNotFound, "message", "Not found", messagePage{text, "Go to the last page", p.Previous})
		return
	}
	s.render(w, r, http.StatusOK, name, title, page)
}

func pageNumber(r *http.Request) int {
	n, _ := strconv.Atoi(r.FormValue("page"))
	return min(max(n, 1), 1_000_000)
}

func window(r *http.Request) store.Window {
	return store.Window{Limit: perPage, Offset: (pageNumber(r) - 1) * perPage}
}

// A pager links to the pages on either side. A link is empty at an end.
type pager struct {
	Number, Last   int
	Previous, Next string
}

func newPager(r *http.Request, total int64) pager {
	p := pager{Number: pageNumber(r), Last: max(1, int((total+perPage-1)/perPage))}
	link := func(n int) string {
		query := r.URL.Query()
		query.Set("page", strconv.Itoa(n))
		return "?" + query.Encode()
	}
	if p.Number > 1 {
		p.Previous = link(min(p.Number-1, p.Last))
	}
	if p.Number < p.Last {
		p.Next = link(p.Number + 1)
	}
	return p
}

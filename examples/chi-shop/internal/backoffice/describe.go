package backoffice

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
)

type description struct {
	Entities []entityInfo `json:"entities"`
}

type entityInfo struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Fields      []store.Field   `json:"fields"`
	Tools       []string        `json:"tools" jsonschema:"the tools that you may use on it"`
	Operations  []operationInfo `json:"operations,omitempty"`
}

type operationInfo struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Parameters  string `json:"parameters"`
}

var meanings = map[string]string{
	"customers":   "People who buy from the shop.",
	"products":    "What the shop sells, one record for each size. price is in yen.",
	"orders":      "Purchases. status is pending, shipped, delivered or cancelled.",
	"order_items": "The lines of each order. unit_price is the price in yen on that day.",
	"reviews":     "What customers say of products, with a rating of 1 to 5.",
	store.View:    "Each order line with its month, prefecture, brand and category. units and revenue are 0 if the order was cancelled.",
}

func (o office) describe(ctx context.Context, _ struct{}) (description, error) {
	uses := o.uses(ctx)
	names := entitiesOf(uses)
	d := description{Entities: []entityInfo{}}
	for _, name := range names {
		e, err := o.db.Entity(name)
		if err != nil {
			return d, err
		}
		if !slices.Contains(uses, Use{Create, name, ""}) && !slices.Contains(uses, Use{Update, name, ""}) {
			e = o.visible(ctx, e) // whoever writes a record must know all of its fields
		}
		info := entityInfo{Name: name, Description: meanings[name], Fields: slices.Clone(e.Fields)}
		for i, f := range info.Fields {
			if !slices.Contains(names, f.References) {
				info.Fields[i].References = ""
			}
		}
		for _, use := range uses {
			if use.Entity == name && !slices.Contains(info.Tools, use.Tool) {
				info.Tools = append(info.Tools, use.Tool)
			}
		}
		for _, op := range operations {
			if slices.Contains(uses, Use{Execute, name, op.Name}) {
				info.Operations = append(info.Operations, operationInfo{op.Name, op.Description, op.parameters})
			}
		}
		d.Entities = append(d.Entities, info)
	}
	return d, nil
}

// entity finds an entity, or says which ones the caller could have named.
func (o office) entity(ctx context.Context, name string) (store.Entity, error) {
	e, err := o.db.Entity(name)
	if err != nil {
		return e, fmt.Errorf("there is no entity %.60q; use one of: %s", name, strings.Join(entitiesOf(o.uses(ctx)), ", "))
	}
	return e, nil
}

// visible returns the part of e that the current caller may read.
func (o office) visible(ctx context.Context, e store.Entity) store.Entity {
	if o.readsCustomers(ctx) {
		return e
	}
	return e.Anonymized()
}

// uses returns what is offered to the current caller.
func (o office) uses(ctx context.Context) []Use {
	return slices.DeleteFunc(Uses(), func(use Use) bool { return !o.offered(ctx, use) })
}

func entitiesOf(uses []Use) []string {
	return slices.DeleteFunc(store.EntityNames(), func(name string) bool {
		return !slices.ContainsFunc(uses, func(use Use) bool { return use.Entity == name })
	})
}

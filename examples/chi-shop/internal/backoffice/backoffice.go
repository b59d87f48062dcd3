// Package backoffice adds seven general tools over the shop's tables and its
// view. They hold no checks: a policy in front decides who may call which,
// and on what.
package backoffice

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/typed"
)

// The seven tools.
const (
	Describe  = "describe_entities"
	Read      = "read_records"
	Aggregate = "aggregate_records"
	Create    = "create_record"
	Update    = "update_record"
	Delete    = "delete_record"
	Execute   = "execute_entity"
)

// A Use is one tool on one entity. Operation is set only for [Execute].
type Use struct{ Tool, Entity, Operation string }

// Uses returns every use that can succeed.
func Uses() []Use {
	var all []Use
	for _, entity := range store.EntityNames() {
		all = append(all, Use{Read, entity, ""}, Use{Aggregate, entity, ""})
		if entity != store.View {
			all = append(all, Use{Create, entity, ""}, Use{Update, entity, ""}, Use{Delete, entity, ""})
		}
	}
	for _, op := range operations {
		all = append(all, Use{Execute, op.entity, op.Name})
	}
	return all
}

// Add adds the tools to server, and each operation as a tool of its own.
// offered picks the uses that are described to the current caller; it blocks no call.
// A caller whom readsCustomers does not accept is shown no record's customer.
func Add(server *mcp.Server, db *store.DB, offered func(context.Context, Use) bool, readsCustomers func(context.Context) bool) {
	o := office{db, offered, readsCustomers}
	typed.Add(server, typed.Tool{
		Name: Describe, Title: "Describe entities",
		Description: "List the entities that you may use, with their fields, the tools that you may use on each, and its operations. Call this before the other record tools.",
	}, o.describe)
	typed.Add(server, typed.Tool{
		Name: Read, Title: "Read records",
		Description: "Read an entity's records, with a choice of fields, a filter, an order and paging.",
	}, o.read)
	typed.Add(server, typed.Tool{
		Name: Aggregate, Title: "Aggregate records",
		Description: "Count an entity's records, or take a field's sum, average, minimum or maximum, for all of them or by group.",
	}, o.aggregate)
	typed.Add(server, typed.Tool{
		Name: Create, Title: "Create a record", Effect: typed.Adds,
		Description: "Add one record, and return it with its id.",
	}, o.create)
	typed.Add(server, typed.Tool{
		Name: Update, Title: "Update a record", Effect: typed.Overwrites,
		Description: "Change some fields of one record, and return it.",
	}, o.update)
	typed.Add(server, typed.Tool{
		Name: Delete, Title: "Delete a record", Effect: typed.Overwrites,
		Description: "Delete one record for good, and return what it held. No other record may refer to it.",
	}, o.delete)
	typed.Add(server, typed.Tool{
		Name: Execute, Title: "Run an operation", Effect: typed.Overwrites,
		Description: "Run one of an entity's named operations, which describe_entities lists with their parameters.",
	}, o.execute)
	for _, op := range operations {
		op.add(server, db)
	}
}

type office struct {
	db             *store.DB
	offered        func(context.Context, Use) bool
	readsCustomers func(context.Context) bool
}

type target struct {
	Entity string `json:"entity" jsonschema:"a name from describe_entities"`
}

type selection struct {
	Filter  store.Filter `json:"filter,omitzero"`
	OrderBy []store.Sort `json:"order_by,omitempty" max:"20"`
	Limit   int          `json:"limit,omitempty" min:"1" max:"200" default:"50"`
	Offset  int          `json:"offset,omitempty" min:"0" max:"1000000000" jsonschema:"the next_offset of the page before"`
}

func (s selection) window() store.Window { return store.Window{Limit: s.Limit, Offset: s.Offset} }

type readArgs struct {
	target
	Fields []string `json:"fields,omitempty" max:"20" jsonschema:"all of them if left out"`
	selection
}

func (o office) read(ctx context.Context, a readArgs) (store.Page, error) {
	e, err := o.entity(ctx, a.Entity)
	if err != nil {
		return store.Page{}, err
	}
	return o.db.Read(ctx, o.visible(ctx, e), a.Fields, a.Filter, a.OrderBy, a.window())
}

type aggregateArgs struct {
	target
	Measures []store.Measure `json:"measures" min:"1" max:"20" jsonschema:"each is named count, or such as sum_price, in the result and in order_by"`
	GroupBy  []string        `json:"group_by,omitempty" max:"20"`
	selection
}

func (o office) aggregate(ctx context.Context, a aggregateArgs) (store.Page, error) {
	e, err := o.entity(ctx, a.Entity)
	if err != nil {
		return store.Page{}, err
	}
	return o.db.Aggregate(ctx, o.visible(ctx, e), a.Measures, a.GroupBy, a.Filter, a.OrderBy, a.window())
}

// changed is the answer of every tool that writes.
type changed struct {
	Record store.Record `json:"record"`
}

func result(record store.Record, err error) (changed, error) { return changed{record}, err }

type createArgs struct {
	target
	Values store.Record `json:"values" jsonschema:"values by field name"`
}

func (o office) create(ctx context.Context, a createArgs) (changed, error) {
	e, err := o.entity(ctx, a.Entity)
	if err != nil {
		return changed{}, err
	}
	return result(o.db.Create(ctx, e, a.Values))
}

type recordArgs struct {
	target
	ID int64 `json:"id" min:"1" max:"1000000000"`
}

type updateArgs struct {
	recordArgs
	Values store.Record `json:"values" jsonschema:"new values by field name"`
}

func (o office) update(ctx context.Context, a updateArgs) (changed, error) {
	e, err := o.entity(ctx, a.Entity)
	if err != nil {
		return changed{}, err
	}
	return result(o.db.Update(ctx, e, a.ID, a.Values))
}

func (o office) delete(ctx context.Context, a recordArgs) (changed, error) {
	e, err := o.entity(ctx, a.Entity)
	if err != nil {
		return changed{}, err
	}
	return result(o.db.Delete(ctx, e, a.ID))
}

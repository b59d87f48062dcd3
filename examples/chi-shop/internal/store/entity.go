package store

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Tables returns the names of the shop's tables. The database has others, for
// the search index, logins and grants, which nothing here will show.
func Tables() []string { return []string{"customers", "products", "orders", "order_items", "reviews"} }

// View is the name of the one view, which joins order lines to all that they refer to.
const View = "sales"

// EntityNames returns the names of the tables and the view.
func EntityNames() []string { return append(Tables(), View) }

// An Entity is a table or the view.
type Entity struct {
	Name   string
	Fields []Field
}

// A Field is a column.
type Field struct {
	Name       string `json:"name"`
	Type       string `json:"type" jsonschema:"integer or text"`
	Required   bool   `json:"required,omitempty" jsonschema:"a new record must have it"`
	References string `json:"references,omitempty" jsonschema:"the table whose id it holds"`
}

const (
	typeInteger = "integer"
	typeText    = "text"
)

func (db *DB) readSchema(ctx context.Context) ([]Entity, error) {
	var entities []Entity
	for _, name := range EntityNames() {
		fields, err := collect(ctx, db.writer, func(f *Field) []any { return []any{&f.Name, &f.Type, &f.Required, &f.References} }, `
			SELECT c.name, iif(c.type = 'TEXT', 'text', 'integer'), c."notnull" AND c.dflt_value IS NULL, coalesce(k."table", '')
			FROM pragma_table_info(?1) c LEFT JOIN pragma_foreign_key_list(?1) k ON k."from" = c.name ORDER BY c.cid`, name)
		if err != nil {
			return nil, err
		}
		entities = append(entities, Entity{name, fields})
	}
	return entities, nil
}

// Entity returns the entity of exactly this name.
func (db *DB) Entity(name string) (Entity, error) {
	i := slices.IndexFunc(db.entities, func(e Entity) bool { return e.Name == name })
	if i < 0 {
		return Entity{}, notOneOf("entity", name, EntityNames())
	}
	return db.entities[i], nil
}

// Anonymized returns e without the fields that say which customer a record is
// from. They can then be neither read, nor filtered, sorted or grouped by.
func (e Entity) Anonymized() Entity {
	e.Fields = slices.DeleteFunc(slices.Clone(e.Fields), func(f Field) bool { return f.References == "customers" })
	return e
}

// Definitions returns the SQL that defines the entities.
func (db *DB) Definitions(ctx context.Context) (string, error) {
	var all []string
	for _, e := range db.entities {
		text, err := column[string](ctx, db.writer, "SELECT sql || ';' FROM sqlite_schema WHERE name = ?", e.Name)
		if err != nil {
			return "", err
		}
		all = append(all, text...)
	}
	return strings.Join(all, "\n\n") + "\n", nil
}

// Count returns the number of e's records.
func (db *DB) Count(ctx context.Context, e Entity) (int64, error) {
	return number(ctx, db.reader, "SELECT count(*) FROM "+e.Name)
}

func (e Entity) fieldNames() []string {
	names := make([]string, len(e.Fields))
	for i, f := range e.Fields {
		names[i] = f.Name
	}
	return names
}

// field is the only way from a caller's text to a name in a statement.
func (e Entity) field(name string) (Field, error) {
	i := slices.IndexFunc(e.Fields, func(f Field) bool { return f.Name == name })
	if i < 0 {
		return Field{}, notOneOf(e.Name+" field", name, e.fieldNames())
	}
	return e.Fields[i], nil
}

// bind checks a value from JSON against f's type. Models often quote a
// number, so a whole number in quotes will do.
func (f Field) bind(value any) (any, error) {
	switch v := value.(type) {
	case string:
		if strings.ContainsRune(v, 0) {
			return nil, fmt.Errorf("%s cannot hold a NUL character", f.Name)
		}
		if f.Type == typeText {
			return v, nil
		}
		if n, err := strconv.ParseInt(v, 10, 64); err == nil {
			return n, nil
		}
	case int64:
		if f.Type == typeInteger {
			return v, nil
		}
	case float64:
		if f.Type == typeInteger && v == math.Trunc(v) && math.Abs(v) < 1<<53 {
			return int64(v), nil
		}
	}
	if f.Type == typeText {
		return nil, fmt.Errorf("%s takes text", f.Name)
	}
	return nil, fmt.Errorf("%s takes a whole number", f.Name)
}

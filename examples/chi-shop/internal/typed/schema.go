package typed

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

func schemaFor[T any]() *jsonschema.Schema {
	schema := must(jsonschema.For[T](nil))
	refine(schema, reflect.TypeFor[T]())
	return schema
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// refine applies the tags in t to its schema.
func refine(s *jsonschema.Schema, t reflect.Type) {
	if len(s.Types) == 2 { // a slice or a pointer, which is also "null": some clients take one type only
		s.Type, s.Types = s.Types[1], nil
	}
	switch t.Kind() {
	case reflect.Interface: // a value to compare a field with; some clients refuse a schema with no type
		scalars := func() []*jsonschema.Schema { return []*jsonschema.Schema{{Type: "number"}, {Type: "string"}} }
		s.AnyOf = append(scalars(), &jsonschema.Schema{Type: "array", Items: &jsonschema.Schema{AnyOf: scalars()}})
	case reflect.Slice:
		refine(s.Items, t.Elem())
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := s.Properties[name]; property != nil {
				refine(property, field.Type)
				limit(property, field.Tag)
			}
		}
	}
}

func limit(s *jsonschema.Schema, tag reflect.StructTag) {
	if list, ok := tag.Lookup("enum"); ok {
		for value := range strings.SplitSeq(list, ",") {
			s.Enum = append(s.Enum, value)
		}
	}
	if value, ok := tag.Lookup("default"); ok {
		if s.Type == "string" {
			value = strconv.Quote(value)
		}
		s.Default = json.RawMessage(value)
	}
	switch s.Type {
	case "string":
		s.MinLength, s.MaxLength = bound[int](tag, "min"), bound[int](tag, "max")
	case "array":
		s.MinItems, s.MaxItems = bound[int](tag, "min"), bound[int](tag, "max")
	case "integer":
		s.Minimum, s.Maximum = bound[float64](tag, "min"), bound[float64](tag, "max")
	}
}

func bound[T int | float64](tag reflect.StructTag, key string) *T {
	text, ok := tag.Lookup(key)
	if !ok {
		return nil
	}
	return new(T(must(strconv.Atoi(text))))
}

// describe puts a schema into words.
func describe(s *jsonschema.Schema) string {
	switch {
	case s.Enum != nil:
		return "one of " + strings.Trim(fmt.Sprint(s.Enum), "[]")
	case s.Type == "string":
		return "text" + span(s.MinLength, s.MaxLength, " characters")
	case s.Type == "integer":
		return "a whole number" + span(s.Minimum, s.Maximum, "")
	case s.Type == "boolean":
		return "true or false"
	case s.Type == "array":
		return "a list" + span(s.MinItems, s.MaxItems, " items") + ", each " + describe(s.Items)
	case s.Type == "object" && s.AdditionalProperties.Not == nil:
		return "an object"
	case s.Type == "object":
		var members []string
		for _, name := range s.PropertyOrder {
			label := name
			if !slices.Contains(s.Required, name) {
				label += "?"
			}
			members = append(members, label+": "+describe(s.Properties[name]))
		}
		return "{" + strings.Join(members, "; ") + "}"
	}
	return s.Description
}

func span[T int | float64](least, most *T, unit string) string {
	switch {
	case most != nil && least != nil:
		return fmt.Sprintf(" of %d to %d%s", int(*least), int(*most), unit)
	case most != nil:
		return fmt.Sprintf(" of up to %d%s", int(*most), unit)
	case least != nil:
		return fmt.Sprintf(" of %d or more%s", int(*least), unit)
	}
	return ""
}

package tools

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
)

type tableList struct {
	Tables []tableSize `json:"tables"`
}

type tableSize struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
}

func (s shop) listTables(ctx context.Context, _ struct{}) (list tableList, err error) {
	for _, name := range store.Tables() {
		table, err := s.db.Entity(name)
		if err != nil {
			return list, err
		}
		rows, err := s.db.Count(ctx, table)
		if err != nil {
			return list, err
		}
		list.Tables = append(list.Tables, tableSize{name, rows})
	}
	return list, nil
}

type tableArgs struct {
	Table string `json:"table" enum:"customers,products,orders,order_items,reviews"`
}

type tableSample struct {
	Table   string         `json:"table"`
	Columns []store.Field  `json:"columns"`
	Rows    []store.Record `json:"rows"`
}

func (s shop) describeTable(ctx context.Context, a tableArgs) (tableSample, error) {
	return s.sample(ctx, a.Table, 3)
}

func (s shop) sample(ctx context.Context, name string, rows int) (tableSample, error) {
	table, err := s.db.Entity(name)
	if err != nil {
		return tableSample{}, err
	}
	if !s.readsCustomers(ctx) {
		table = table.Anonymized()
	}
	page, err := s.db.Read(ctx, table, nil, store.Filter{}, nil, store.Window{Limit: rows})
	return tableSample{name, table.Fields, page.Records}, err
}

// The resources' URIs.
const (
	SchemaURI      = "schema://database"
	SampleTemplate = "table://{table}/sample"
)

// SampleURI returns the URI of a table's sample.
func SampleURI(table string) string { return strings.Replace(SampleTemplate, "{table}", table, 1) }

func (s shop) addResources(server *mcp.Server) {
	server.AddResource(&mcp.Resource{
		URI: SchemaURI, Name: "schema", MIMEType: "text/plain", Description: "The SQL that defines the shop's tables and its view.",
	}, s.readSchema)
	server.AddResourceTemplate(&mcp.ResourceTemplate{
		URITemplate: SampleTemplate, Name: "sample", MIMEType: "application/json", Description: "The first five rows of a table.",
	}, s.readSample)
	for _, table := range store.Tables() { // many clients show no templates
		server.AddResource(&mcp.Resource{
			URI: SampleURI(table), Name: table + " sample", MIMEType: "application/json", Description: "The first five rows of " + table + ".",
		}, s.readSample)
	}
}

func (s shop) readSchema(ctx context.Context, _ *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	text, err := s.db.Definitions(ctx)
	if err != nil {
		return nil, err
	}
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: text}}}, nil
}

func (s shop) readSample(ctx context.Context, req *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	i := slices.IndexFunc(store.Tables(), func(table string) bool { return SampleURI(table) == req.Params.URI })
	if i < 0 {
		return nil, mcp.ResourceNotFoundError(req.Params.URI)
	}
	sample, err := s.sample(ctx, store.Tables()[i], 5)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(sample.Rows)
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: string(text)}}}, err
}

// complete suggests the sample template's tables, and the report's months.
func (s shop) complete(ctx context.Context, req *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
	var choices []string
	switch ref, argument := req.Params.Ref, req.Params.Argument.Name; {
	case ref.URI == SampleTemplate && argument == "table":
		choices = store.Tables()
	case ref.Name == "monthly_report" && argument == "month":
		var err error
		if choices, err = s.db.Months(ctx); err != nil {
			return nil, err
		}
	}
	values := []string{}
	for _, choice := range choices {
		if strings.HasPrefix(choice, strings.ToLower(req.Params.Argument.Value)) {
			values = append(values, choice)
		}
	}
	const most = 100 // the protocol's limit
	return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{
		Values: values[:min(most, len(values))], Total: len(values), HasMore: len(values) > most,
	}}, nil
}

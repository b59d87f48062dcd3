package together_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

// A client is connected to one replica. Its functions return the text of the answer,
// or else of the error.
type client struct {
	tools func() string
	call  func(tool string, number int) string
}

type connector func(t *testing.T, url, authorization, replica string) client

func goSDK(era string) connector {
	return func(t *testing.T, url, authorization, replica string) client {
		session := testkit.Connect(t, url, era, testkit.Sending(nil, "Authorization", authorization, "Replica", replica), nil)
		return client{
			tools: func() string {
				var names []string
				for tool, err := range session.Tools(t.Context(), nil) {
					if err != nil {
						return err.Error()
					}
					names = append(names, tool.Name)
				}
				return strings.Join(names, " ")
			},
			call: func(tool string, number int) string {
				result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: order{number}})
				if err != nil {
					return err.Error()
				}
				return testkit.Text(result)
			},
		}
	}
}

func typeScript(library, era string) connector {
	return func(t *testing.T, url, authorization, replica string) client {
		headers := must(json.Marshal(map[string]string{"Authorization": authorization, "Replica": replica}))
		cmd := testkit.Node(t, "together/client.mjs", library, url, string(headers))
		cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, os.Stderr
		in, out := json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it

		var version string
		if err := out.Decode(&version); err != nil || version != era {
			t.Fatalf("connected in %q (%v), want %s", version, err, era)
		}
		ask := func(request map[string]any) (text string) {
			if err := in.Encode(request); err != nil {
				return err.Error()
			} else if err := out.Decode(&text); err != nil {
				return err.Error()
			}
			return text
		}
		return client{
			tools: func() string { return ask(map[string]any{}) },
			call: func(tool string, number int) string {
				return ask(map[string]any{"name": tool, "arguments": order{number}})
			},
		}
	}
}

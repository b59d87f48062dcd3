package approval_test

import (
	"encoding/json"
	"os"
	"testing"
	"testing/synctest"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// testdata/format1.json has what format 1 stores for one call that is waiting and one
// that is allowed. Every later release must go on with both, so never rewrite it.
func TestRecordsOfFormat1StillWork(t *testing.T) {
	var stored struct {
		Link    string
		Records []authserver.Record
	}
	text, err := os.ReadFile("testdata/format1.json")
	if err != nil || json.Unmarshal(text, &stored) != nil {
		t.Fatal("cannot read the records:", err)
	}
	synctest.Test(t, func(t *testing.T) { // whose clock stands where it did when they were written
		a := newApp(t, nil)
		for _, record := range stored.Records {
			last := record.Version
			for record.Version = 1; record.Version <= last; record.Version++ {
				if err := a.store.Put(t.Context(), record); err != nil {
					t.Fatal(err)
				}
			}
		}
		a.refund(`{"order":2}`).wantRun()
		if got := a.refund(`{"order":1}`).link(); got != stored.Link {
			t.Errorf("the link is now %s", got)
		}
		page := a.open(stored.Link)
		wantText(t, page.browser.Get(page.link).Body, "order", "desktop")
		page.press("allow")
		a.refund(`{"order":1}`).wantRun()
	})
}

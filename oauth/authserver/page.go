package authserver

import (
	_ "embed" // for page.html
	"net/http"

	"github.com/mcpmount/mcpmount/internal/page"
)

var (
	//go:embed page.html
	pageHTML string
	pages    = page.NewTemplates(pageHTML)
)

// writeConsentPage writes the app's page, or else the built-in one.
func (s *Server) writeConsentPage(w http.ResponseWriter, r *http.Request, c Consent) error {
	if s.cfg.ConsentPage == nil {
		pages.Write(w, http.StatusOK, "consent", c)
		return nil
	}
	buffer := page.NewBuffer(w)
	whole, err := callWithRequest(r, s.pageCalls, func(r *http.Request) (*page.Buffer, error) {
		s.cfg.ConsentPage(buffer, r, c)
		return buffer, nil
	})
	if err == nil {
		whole.Send(w)
	}
	return err
}

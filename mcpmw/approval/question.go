package approval

import (
	"cmp"
	"time"
)

// A Question is what an approval page shows. The page needs a form that posts to Action,
// with Ticket in the field "ticket", and "allow" or "deny" in "decision".
//
// In all of its text, whatever a reader could not see has been spelled out: a direction
// mark as \u{202E}, a line break as \n, and each of a run of spaces as ␣. Only in
// User, Tenant and Description does a special space become a plain one. It is still
// not HTML: write it with [html/template], and cut none of it short.
type Question struct {
	// User is the name of the user, who is signed in and is the caller.
	User string
	// ClientID identifies the client. ClientName is from [Config.ClientName], or empty.
	ClientID, ClientName string
	// Tenant is the tenant's display name, or empty.
	Tenant string
	// Workspace has a line for each of the workspace's values.
	Workspace []string

	Tool string
	// Description is from [Rule.Describe], or empty.
	Description string
	// Arguments are all of the call's, in the order of their names.
	Arguments []Argument
	// Repeat says that the same call was allowed and has run a short while ago.
	Repeat bool
	// Expires is when the user's time to answer ends.
	Expires time.Time

	// SwitchAccountURL leads to the app's page for changing account, and back.
	SwitchAccountURL string
	// Action and Ticket are for the form.
	Action, Ticket string
}

// An Argument is one of a call's arguments.
type Argument struct {
	Name string
	// Value is laid out as JSON is, for a <pre> that wraps: a string is in quotes, a
	// number is as it was sent, and an object or an array takes several lines.
	Value string
}

// question returns what is known of the visit. Before the user has been matched with a
// request, that is only their own name.
func (v *visit) question() Question {
	q := Question{User: prose(cmp.Or(v.user.Name, v.user.Subject)), Action: v.self, SwitchAccountURL: v.cfg.SwitchAccountURL(v.self)}
	if v.request == nil {
		return q
	}
	q.ClientID, q.Tool, q.Expires, q.Ticket = visible(v.request.ClientID), visible(v.request.Tool), v.entry.Expires, v.ticket(v.keepBrowserID())
	if d := v.request.Details; d != nil {
		q.ClientName, q.Tenant, q.Description = visible(d.ClientName), prose(d.TenantName), prose(d.Description)
		q.Workspace, q.Arguments, q.Repeat = d.Workspace, listArguments(d.Arguments), d.Repeat
	}
	return q
}

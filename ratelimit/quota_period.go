package ratelimit

import (
	"sort"
	"strconv"
	"time"
)

// A Period is the part of the calendar after which a [Quota] renews.
type Period uint8

// The periods. Each begins at midnight.
const (
	Daily Period = iota + 1
	Monthly
)

func (p Period) valid() bool { return p == Daily || p == Monthly }

// String returns "daily" or "monthly".
func (p Period) String() string {
	switch p {
	case Daily:
		return "daily"
	case Monthly:
		return "monthly"
	}
	return "Period(" + strconv.Itoa(int(p)) + ")"
}

// A span is what is left of one day or one month.
type span struct {
	date      string // such as 2026-12-29, or 2026-12
	from, end time.Time
}

// spanFrom returns the rest of the period that holds now, in now's location.
func (p Period) spanFrom(now time.Time) *span {
	layout := time.DateOnly
	if p == Monthly {
		layout = "2006-01"
	}
	// The end is searched for, because time.Date may be an hour out where daylight
	// saving skips or repeats midnight.
	const longerThanAMonth = 33 * 24 * 60 * 60
	date := now.Format(layout)
	after := func(seconds int) time.Time { return time.Unix(now.Unix()+int64(seconds), 0).In(now.Location()) }
	left := sort.Search(longerThanAMonth, func(seconds int) bool { return after(seconds).Format(layout) > date })
	return &span{date: date, from: after(0), end: after(left)}
}

func (s *span) holds(t time.Time) bool { return !t.Before(s.from) && t.Before(s.end) }

package approval

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// spaceSign stands for a space that a reader could not count.
	spaceSign = '␣'
	// maxMarks is how many combining marks may sit on one letter. No script needs more,
	// and a tall stack covers the lines around it.
	maxMarks = 3
	// maxIndent keeps deep nesting from pushing values out of sight.
	maxIndent = 8
)

// prose is visible for the app's own words, where a no-break space or an emoji's
// variation selector is only typography.
func prose(text string) string {
	return visible(strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Zs, r):
			return ' '
		case r == '\uFE0E' || r == '\uFE0F':
			return -1
		}
		return r
	}, text))
}

// visible returns text in which every character can be seen, and none changes how the
// others look. Different texts stay different.
func visible(text string) string {
	var out strings.Builder
	marks := maxMarks // so that a mark cannot attach to what comes before the text
	for i, r := range text {
		isMark := unicode.IsMark(r)
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD"):
			fmt.Fprintf(&out, `\x%02X`, text[i])
		case r == '\\':
			out.WriteString(`\\`)
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\t':
			out.WriteString(`\t`)
		case r == ' ' && (i == 0 || i == len(text)-1 || text[i-1] == ' ' || text[i+1] == ' '):
			out.WriteRune(spaceSign)
		case r == spaceSign || isInvisible(r) || isMark && marks >= maxMarks:
			fmt.Fprintf(&out, `\u{%04X}`, r)
		default:
			out.WriteRune(r)
		}
		if marks++; !isMark {
			marks = 0
		}
	}
	return out.String()
}

// isInvisible covers controls, direction marks, zero-width and unusual spaces, tags,
// unassigned code points, and the letters and symbols that are drawn as nothing.
func isInvisible(r rune) bool {
	const blankBraille, objectReplacement, nullNotehead = '\u2800', '\uFFFC', '\U0001D159'
	return !unicode.IsPrint(r) || r == blankBraille || r == objectReplacement || r == nullNotehead ||
		unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// quote is [visible] inside quotes, which nothing in text can close.
func quote(text string) string {
	return `"` + strings.ReplaceAll(visible(text), `"`, `\"`) + `"`
}

// listArguments returns the members of an object in canonical form, for the page.
func listArguments(object string) (list []Argument) {
	dec := jsontext.NewDecoder(strings.NewReader(object))
	_, _ = dec.ReadToken() // the syntax has been checked
	for dec.PeekKind() == '"' {
		token, _ := dec.ReadToken()
		name := cmp.Or(strings.ReplaceAll(visible(token.String()), `"`, `\"`), `""`)
		var value strings.Builder
		writeValue(&value, dec, 0)
		list = append(list, Argument{name, value.String()})
	}
	return list
}

// writeValue writes dec's next value, with a line for each member or item.
func writeValue(out *strings.Builder, dec *jsontext.Decoder, depth int) {
	token, _ := dec.ReadToken()
	kind := token.Kind()
	if kind == '"' {
		out.WriteString(quote(token.String()))
		return
	}
	out.WriteString(token.String())
	if kind != '{' && kind != '[' {
		return
	}
	indent := func(depth int) string { return "\n" + strings.Repeat("  ", min(depth, maxIndent)) }
	separator := ""
	for ; dec.PeekKind() != '}' && dec.PeekKind() != ']'; separator = "," {
		out.WriteString(separator + indent(depth+1))
		if kind == '{' {
			writeValue(out, dec, depth)
			out.WriteString(": ")
		}
		writeValue(out, dec, depth+1)
	}
	if separator != "" {
		out.WriteString(indent(depth))
	}
	closing, _ := dec.ReadToken()
	out.WriteString(closing.String())
}

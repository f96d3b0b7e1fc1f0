package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// report gathers text for a person, in columns.
type report struct {
	text strings.Builder
	rows *tabwriter.Writer
}

// row adds a line whose cells line up with those of the rest of its paragraph.
func (r *report) row(cells ...any) {
	if r.rows == nil {
		if r.text.Len() > 0 {
			r.text.WriteByte('\n')
		}
		r.rows = tabwriter.NewWriter(&r.text, 0, 0, 2, ' ', 0)
	}
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(r.rows, strings.Join(texts, "\t"))
}

// endParagraph does nothing if no row has been added since the last one.
func (r *report) endParagraph() {
	if r.rows != nil {
		_ = r.rows.Flush() // A strings.Builder never fails.
		r.rows = nil
	}
}

func (r *report) print(w io.Writer) error {
	r.endParagraph()
	_, err := io.WriteString(w, r.text.String())
	return err
}

// printable keeps a name from moving the cursor or breaking a table.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return unicode.ReplacementChar
	}, text)
}

// size writes bytes as a policy would: 512Mi, 1.5Gi.
func size(bytes int) string {
	value, unit := float64(bytes), "B"
	for _, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi"} {
		if value < 1023.95 {
			break
		}
		value, unit = value/1024, larger
	}
	if bytes == 0 {
		unit = ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// list joins items, and marks an empty cell.
func list(items []string) string {
	if len(items) == 0 {
		return "-"
	}
	return strings.Join(items, ", ")
}

// valueOf is the zero value for a key that is absent.
func valueOf[T any](optional *T) (value T) {
	if optional != nil {
		value = *optional
	}
	return value
}

// Package typed helps to read what a person typed, or saved from an editor.
package typed

import (
	"fmt"
	"os"
	"strings"

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text is a file's contents in UTF-8, less any byte order mark. The mark also tells the UTF-16 that
// PowerShell writes.
func Text(file []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	return text, err
}

// ReadFile reads a file's Text.
func ReadFile(path string) ([]byte, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Text(file)
}

// Suggestion is " (did you mean X?)" if one of known is close to word, and else empty. Of a name
// with dots or a slash, the last part alone counts too.
func Suggestion(word string, known []string) string {
	lastPart := func(name string) string { return name[strings.LastIndexAny(name, "./")+1:] }
	word = strings.ToLower(word)
	suggestion, least := "", max(2, len(lastPart(word))/3)+1
	for _, name := range known {
		lower := strings.ToLower(name)
		// No name is this far from its misspelling, and the distance takes time.
		if len(word) > 2*len(lower) {
			continue
		}
		distance := min(levenshtein.ComputeDistance(word, lower), levenshtein.ComputeDistance(lastPart(word), lastPart(lower))+1)
		if distance < least {
			suggestion, least = fmt.Sprintf(" (did you mean %s?)", name), distance
		}
	}
	return suggestion
}

package statefile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAWholeFileOfTheSameVersionIsRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state", "names.json")
	var names []string
	if err := Save(path, 2, []string{"wq0.0"}); err != nil {
		t.Fatal(err)
	}
	if err := Load(path, 1, &names); err == nil || !strings.Contains(err.Error(), "has format 2") || names != nil {
		t.Errorf("another version gave %v, %v", names, err)
	}
	if err := Load(path, 2, &names); err != nil || len(names) != 1 {
		t.Errorf("the same version gave %v, %v", names, err)
	}
	if err := os.Truncate(path, 20); err != nil {
		t.Fatal(err)
	}
	if err := Load(path, 2, &names); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("half a file gave %v", err)
	}
}

func TestAnEditedFileIsReadOrItsLineIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.json")
	for text, want := range map[string]string{
		"\ufeff{\r\n\t\"version\": 1,\r\n\t\"data\": [\"a\"]\r\n}\r\n": "[a] <nil>",
		"{\"version\": 1, \"data\": null}":                             "[] <nil>",
		"{\"version\": 1,\n// why\n\"data\": []}":                      "damaged at line 2: invalid character '/'",
		"{\"version\": 1,\n\"data\": [\n\"a\",\n7]}":                   "damaged at line 4",
		"{\"version\": 1, \"date\": []}":                               `it has no "data"`,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		var names []string
		err := Load(path, 1, &names)
		if got := fmt.Sprint(names, err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

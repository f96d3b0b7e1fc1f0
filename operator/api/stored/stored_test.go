package stored

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestOnlyAnAdditionLosesNothing(t *testing.T) {
	for after, want := range map[string]string{
		`{"pods": [{"name": "a", "added": 1}], "added": 1}`: "",
		`{"pods": [{"renamed": "a"}]}`:                      ".pods[0].name was a, and became <nil>",
		`{"pods": [{"name": "b"}]}`:                         ".pods[0].name was a, and became b",
		`{"pods": []}`:                                      ".pods was [map[name:a]], and became []",
	} {
		var pair [2]any
		if err := json.Unmarshal([]byte(`[{"pods": [{"name": "a"}]}, `+after+`]`), &pair); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(losses("", pair[0], pair[1]), "; "); got != want {
			t.Errorf("%s: got %q, want %q", after, got, want)
		}
	}
}

// Package stored tests that what an earlier release stored is still read.
package stored

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"testing"

	"memlane.io/memlane/operator/api/statefile"
)

// CheckFile loads a state file into the pointer data, and fails the test if saving would lose a value.
func CheckFile(t *testing.T, path string, version int, data any) {
	t.Helper()
	if err := statefile.Load(path, version, data); err != nil {
		t.Fatal(err)
	}
	Check(t, path, map[string]any{"version": version, "data": data})
}

// Check fails the test unless the JSON of loaded has every value of the file at path. It may have more.
func Check(t *testing.T, path string, loaded any) {
	t.Helper()
	parse := func(text []byte, err error) (value any) {
		if err == nil {
			err = json.Unmarshal(text, &value)
		}
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	for _, loss := range losses("", parse(os.ReadFile(path)), parse(json.Marshal(loaded))) {
		t.Errorf("%s: %s; see docs/compatibility.md", path, loss)
	}
}

func losses(path string, before, after any) (found []string) {
	object, isObject := before.(map[string]any)
	list, _ := before.([]any)
	if kept, _ := after.([]any); len(list) > 0 && len(kept) == len(list) {
		for i := range list {
			found = append(found, losses(fmt.Sprintf("%s[%d]", path, i), list[i], kept[i])...)
		}
	} else if kept, ok := after.(map[string]any); isObject && ok {
		for key := range object {
			found = append(found, losses(path+"."+key, object[key], kept[key])...)
		}
	} else if !reflect.DeepEqual(before, after) {
		found = append(found, fmt.Sprintf("%s was %v, and became %v", path, before, after))
	}
	return found
}

package statefile

import (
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

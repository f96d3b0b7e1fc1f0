package admin

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestTheTypesMatchTheSchema(t *testing.T) {
	source, err := os.ReadFile("client.go")
	if err != nil {
		t.Fatal(err)
	}
	directive := regexp.MustCompile(`(?m)^//go:generate (.*)$`).FindSubmatch(source)[1]
	words := strings.Fields(strings.Replace(string(directive), "--output types.go", "", 1))
	// Reading the schema here also tells the test cache to watch it.
	if _, err := os.ReadFile(words[len(words)-1]); err != nil {
		t.Fatal(err)
	}

	var complaints bytes.Buffer
	generator := exec.CommandContext(t.Context(), words[0], words[1:]...)
	generator.Stderr = &complaints
	generated, err := generator.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &complaints)
	}
	if committed, err := os.ReadFile("types.go"); err != nil || !bytes.Equal(committed, generated) {
		t.Fatal("types.go is out of date; run `go generate ./operator/...`")
	}
}

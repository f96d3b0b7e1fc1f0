package typed

import "testing"

func TestOnlyACloseNameIsSuggested(t *testing.T) {
	known := []string{"mode", "copyThreads", "memory.quota", "autotune.mode", "memlane.io/inject"}
	for word, want := range map[string]string{
		"mdoe":             " (did you mean mode?)",
		"copy_threads":     " (did you mean copyThreads?)",
		"quota":            " (did you mean memory.quota?)",
		"memory.qouta":     " (did you mean memory.quota?)",
		"autotune.mod":     " (did you mean autotune.mode?)",
		"memlane.io/injct": " (did you mean memlane.io/inject?)",
		"memlane.io/size":  "",
		"replicas":         "",
		"":                 "",
	} {
		if got := Suggestion(word, known); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}

// Package statefile keeps small versioned JSON files that survive a crash at any moment.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"memlane.io/memlane/operator/api/typed"
)

type envelope struct {
	Version int `json:"version"`
	Data    any `json:"data"`
}

// Save stores data under its format's version.
func Save(path string, version int, data any) error {
	text, err := json.Marshal(envelope{version, data})
	if err != nil {
		return err
	}
	return Replace(path, text)
}

// Load reads what Save stored into the pointer data, also after a person has edited it. It fails with
// fs.ErrNotExist if nothing was stored.
func Load(path string, version int, data any) error {
	text, err := typed.ReadFile(path)
	if err != nil {
		return err
	}
	stored := envelope{Data: new(json.RawMessage)}
	if err := json.Unmarshal(text, &stored); err != nil {
		return damaged(path, text, err)
	}
	if stored.Version != version {
		return fmt.Errorf("%s has format %d, and this release reads %d", path, stored.Version, version)
	}
	if raw, _ := stored.Data.(*json.RawMessage); raw != nil && len(*raw) == 0 {
		return fmt.Errorf(`%s is damaged: it has no "data"`, path)
	}
	// From the whole text again, so that an error's offset is the file's.
	if err := json.Unmarshal(text, &envelope{Data: data}); err != nil {
		return damaged(path, text, err)
	}
	return nil
}

func damaged(path string, text []byte, err error) error {
	var syntax *json.SyntaxError
	var misfit *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		text = text[:syntax.Offset]
	case errors.As(err, &misfit):
		text = text[:min(int(misfit.Offset), len(text))]
	default:
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return fmt.Errorf("%s is damaged at line %d: %w", path, 1+bytes.Count(text, []byte("\n")), err)
}

// Replace gives a file new contents, unless it has them. A reader sees the old ones or the new.
func Replace(path string, text []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.IgnoreUmask())
}

// Package statefile keeps small versioned JSON files that survive a crash at any moment.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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

// Load reads what Save stored into the pointer data. It fails with fs.ErrNotExist if nothing was.
func Load(path string, version int, data any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var raw json.RawMessage
	stored := envelope{Data: &raw}
	if err := json.Unmarshal(text, &stored); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	if stored.Version != version {
		return fmt.Errorf("%s has format %d, and this release reads %d", path, stored.Version, version)
	}
	if err := json.Unmarshal(raw, data); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Replace gives a file new contents, unless it has them. A reader sees the old ones or the new.
func Replace(path string, text []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Chmod(0o644), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

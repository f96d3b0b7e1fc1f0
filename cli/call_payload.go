package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

const (
	jsonType       = "application/json"
	arrowFileMagic = "ARROW1"
)

var (
	contentTypes = map[string]string{
		"bytes": "application/octet-stream",
		"npy":   "application/x-npy",
		"arrow": "application/vnd.apache.arrow.stream",
		"json":  jsonType,
	}
	formsByExtension = map[string]string{".npy": "npy", ".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow", ".json": "json"}
)

// payload is a request's body, which is streamed and never held.
type payload struct {
	body io.Reader
	// length is -1 if it is not known.
	length      int64
	contentType string
	file        *os.File
}

func openPayload(data, form string, stdin io.Reader) (*payload, error) {
	path, isFile := strings.CutPrefix(data, "@")
	if form == "" && isFile {
		form = formsByExtension[strings.ToLower(filepath.Ext(path))]
	}
	if form == "" {
		form = "bytes"
	}
	p := &payload{body: strings.NewReader(data), length: int64(len(data)), contentType: contentTypes[form]}
	if p.contentType == "" {
		return nil, fmt.Errorf("--type %q is unknown; use bytes, npy, arrow or json", form)
	}
	switch {
	case isFile && path == "-":
		p.body, p.length = stdin, remainingLength(stdin)
	case isFile:
		var err error
		if p.file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("cannot read --data: %w", err)
		}
		p.body, p.length = p.file, remainingLength(p.file)
	}
	// Reading a little now also finds a directory before any call is made.
	buffered := bufio.NewReader(p.body)
	start, err := buffered.Peek(len(arrowFileMagic))
	if err != nil && err != io.EOF {
		p.close()
		return nil, fmt.Errorf("cannot read --data: %w", err)
	}
	if form == "arrow" && string(start) == arrowFileMagic {
		p.contentType = "application/vnd.apache.arrow.file"
	}
	if p.body = buffered; len(start) == 0 {
		p.body, p.length = http.NoBody, 0
	}
	return p, nil
}

// remainingLength is -1 for a pipe, and for a file of /proc, which claims to be empty.
func remainingLength(reader io.Reader) int64 {
	if file, isFile := reader.(*os.File); isFile {
		info, errStat := file.Stat()
		at, errSeek := file.Seek(0, io.SeekCurrent)
		if errStat == nil && errSeek == nil && info.Mode().IsRegular() && info.Size() > at {
			return info.Size() - at
		}
	}
	return -1
}

func (p *payload) close() {
	if p.file != nil {
		_ = p.file.Close()
	}
}

package oci

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Every loader searches here, given the links in the first layer.
const libraryDirectory = "usr/lib"

// Tree is the contents of one layer, staged in a directory.
type Tree struct {
	Root string
	// LibraryPath is searched for shared libraries before the machine's own directories.
	LibraryPath []string
}

// Copy adds a file or a directory, following links, and leaves out names that match a pattern.
func (t *Tree) Copy(source, destination string, leaveOut ...string) error {
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing; `make images` builds what an image needs", source)
	} else if err != nil {
		return err
	}
	if !info.IsDir() {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		return t.write(destination, content, info.Mode().Perm()|0o600)
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if slices.ContainsFunc(leaveOut, func(pattern string) bool {
			matches, _ := filepath.Match(pattern, entry.Name())
			return matches
		}) {
			continue
		}
		if err := t.Copy(filepath.Join(source, entry.Name()), filepath.Join(destination, entry.Name()), leaveOut...); err != nil {
			return err
		}
	}
	return nil
}

// Link adds a symbolic link.
func (t *Tree) Link(target, name string) error {
	path := filepath.Join(t.Root, name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
}

func (t *Tree) write(name string, content []byte, mode fs.FileMode) error {
	path := filepath.Join(t.Root, name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, mode))
}

// addLibraries copies in the loader and the shared libraries that the tree's programs need, except
// those in have, which it extends.
func (t *Tree) addLibraries(have map[string]bool) error {
	var dynamic []string
	err := filepath.WalkDir(t.Root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && isDynamic(path) {
			dynamic = append(dynamic, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, program := range dynamic {
		ldd := exec.Command("ldd", program)
		ldd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(append([]string{filepath.Dir(program)}, t.LibraryPath...), ":"))
		output, err := ldd.Output()
		if err != nil {
			return fmt.Errorf("listing the libraries of %s: %w", filepath.Base(program), err)
		}
		// Lines read "NAME => PATH (ADDRESS)", "NAME => not found", or "PATH (ADDRESS)" for the loader.
		for line := range strings.Lines(string(output)) {
			line, _, _ = strings.Cut(strings.TrimSpace(line), " (0x")
			name, path, resolved := strings.Cut(line, " => ")
			if !resolved {
				path = name
			}
			name = filepath.Base(name)
			if path == "not found" {
				return fmt.Errorf("%s needs %s, which this machine lacks; install it", filepath.Base(program), name)
			}
			if have[name] || !strings.Contains(path, "/") || strings.HasPrefix(path, t.Root) {
				continue
			}
			have[name] = true
			if err := t.Copy(path, filepath.Join(libraryDirectory, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func isDynamic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	needed, err := file.ImportedLibraries()
	return err == nil && len(needed) > 0
}

// pack returns the tree as a compressed tar file that depends on no time, owner or umask.
func (t *Tree) pack() ([]byte, error) {
	var packed bytes.Buffer
	compressor, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	err = errors.Join(writeTar(compressor, t.Root), compressor.Close())
	return packed.Bytes(), err
}

func writeTar(to io.Writer, root string) error {
	archive := tar.NewWriter(to)
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		header := &tar.Header{Name: strings.TrimPrefix(path, root+"/"), Mode: 0o755}
		var content []byte
		switch {
		case info.IsDir():
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
			if info.Mode()&fs.ModeSticky != 0 {
				header.Mode = 0o1777
			}
		case info.Mode()&fs.ModeSymlink != 0:
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(path)
		default:
			if info.Mode()&0o100 == 0 {
				header.Mode = 0o644
			}
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
			content, err = os.ReadFile(path)
		}
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	})
	return errors.Join(err, archive.Close())
}

package main

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheAgentIsNotDumpableByTheTimeItReadsItsFlags(t *testing.T) {
	if err := run([]string{"stray"}); err == nil {
		t.Fatal("a stray argument was accepted")
	}
	if dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); err != nil || dumpable != 0 {
		t.Errorf("dumpable is %d, %v", dumpable, err)
	}
}

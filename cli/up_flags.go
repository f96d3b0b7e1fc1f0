package cli

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"memlane.io/memlane/operator/api/admin"
)

// upFlags are those of `memlane up` itself, and what it needs to know of the sidecar's.
type upFlags struct {
	own         *pflag.FlagSet
	demo        bool
	port        uint16
	policyStore string
	tunerState  string
	// sidecar is the rest of the command line.
	sidecar []string
}

func readUpFlags(args []string) (*upFlags, error) {
	f := &upFlags{own: pflag.NewFlagSet("up", pflag.ContinueOnError)}
	f.own.BoolVar(&f.demo, "demo", false, "also run sample workloads, so that the dashboard has traffic to show")
	f.own.Uint16Var(&f.port, "dashboard-port", 0, "the dashboard's `PORT` on 127.0.0.1 (default any that is free)")
	f.own.StringVar(&f.policyStore, "policy-store", "", "the `FILE` that keeps edited policies for the next start (default in the state directory)")
	f.own.StringVar(&f.tunerState, "tuner-state", "", "the `FILE` that keeps the tuner's settings and decisions (default in the state directory)")
	var own []string
	own, f.sidecar = splitArguments(f.own, args)
	if err := f.own.Parse(own); err != nil {
		return nil, fmt.Errorf("%w; see `memlane up --help`", err)
	}
	return f, nil
}

// given is the value of one of the sidecar's flags, or empty.
func (f *upFlags) given(flag string) string {
	for i, argument := range f.sidecar {
		if value, joined := strings.CutPrefix(argument, flag+"="); joined {
			return value
		} else if argument == flag && i+1 < len(f.sidecar) {
			return f.sidecar[i+1]
		}
	}
	return ""
}

func (f *upFlags) socket() string { return cmp.Or(f.given("--socket"), admin.DefaultSocket()) }

func (f *upFlags) adminSocket() string {
	return cmp.Or(f.given("--admin-socket"), os.Getenv("MEMLANE_ADMIN_SOCKET"), admin.SocketBeside(f.socket()))
}

// stateFile names a file beside the sidecar's calibration, or is empty for a user without a home.
// Each socket has its own, since several sidecars can run at once.
func (f *upFlags) stateFile(kind string) string {
	directory := f.given("--state-dir")
	if state := os.Getenv("XDG_STATE_HOME"); directory == "" && state != "" {
		directory = filepath.Join(state, "memlane")
	} else if home := os.Getenv("HOME"); directory == "" && home != "" {
		directory = filepath.Join(home, ".local/state/memlane")
	} else if directory == "" {
		return ""
	}
	if named := cmp.Or(f.given("--socket"), os.Getenv("MEMLANE_SOCKET")); named != "" {
		if socket, _ := filepath.Abs(named); socket != admin.UsualSocket() {
			kind += fmt.Sprintf("-%.4x", sha256.Sum256([]byte(socket)))
		}
	}
	return filepath.Join(directory, kind+".json")
}

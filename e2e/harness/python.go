package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// Python is a live interpreter, with memlane and numpy (as np) imported. Names persist between calls.
type Python struct {
	c       *Cluster
	command *exec.Cmd
	input   io.WriteCloser
	output  *json.Decoder
	stderr  strings.Builder
}

// Exception is what Python code raised.
type Exception struct {
	Type, Message string
}

func (e *Exception) Error() string {
	return e.Type + ": " + e.Message
}

// Python starts an interpreter in the pod, once it is ready. It ends with the test.
func (p *Pod) Python() *Python {
	p.c.t.Helper()
	p.Await()
	return p.c.StartPython("kubectl", "exec", "--stdin", "--namespace", p.Namespace, p.Name, "--", "python")
}

// StartPython starts the interpreter that a command line on this machine leads to.
func (c *Cluster) StartPython(program string, args ...string) *Python {
	c.t.Helper()
	py := &Python{c: c, command: exec.Command(program, append(args, "-c", c.program("console.py"))...)}
	py.command.Stderr, py.command.WaitDelay = &py.stderr, time.Second
	input, inputErr := py.command.StdinPipe()
	output, outputErr := py.command.StdoutPipe()
	c.Must(errors.Join(inputErr, outputErr, py.command.Start()))
	py.input, py.output = input, json.NewDecoder(output)
	c.t.Cleanup(py.Close)
	return py
}

// Close ends the interpreter.
func (py *Python) Close() {
	impatience := time.AfterFunc(5*time.Second, py.kill)
	defer impatience.Stop()
	py.input.Close()
	_ = py.command.Wait() // It fails if its pod went first.
}

func (py *Python) kill() {
	_ = py.command.Process.Kill()
}

// Try runs statements, and decodes the JSON form of a final expression into result, if that is not nil.
// What they raise comes back as an *Exception.
func (py *Python) Try(result any, format string, args ...any) error {
	py.c.t.Helper()
	code := fmt.Sprintf(format, args...)
	impatience := time.AfterFunc(2*Patience, py.kill)
	defer impatience.Stop()
	var answer struct {
		Value  json.RawMessage
		Raised *Exception
	}
	if err := errors.Join(json.NewEncoder(py.input).Encode(code), py.output.Decode(&answer)); err != nil {
		py.Close()
		py.c.t.Fatalf("Python ended in %q: %v\n%s", code, err, &py.stderr)
	}
	if answer.Raised != nil {
		return answer.Raised
	}
	if result != nil {
		py.c.Must(json.Unmarshal(answer.Value, result))
	}
	return nil
}

// Run runs statements that must succeed.
func (py *Python) Run(format string, args ...any) {
	py.c.t.Helper()
	py.c.Must(py.Try(nil, format, args...))
}

// Raises returns the message of the exception that statements must raise.
func (py *Python) Raises(exception, format string, args ...any) string {
	py.c.t.Helper()
	var raised *Exception
	if err := py.Try(nil, format, args...); !errors.As(err, &raised) || raised.Type != exception {
		py.c.t.Fatalf("%s gave %v, want %s", fmt.Sprintf(format, args...), err, exception)
	}
	return raised.Message
}

// Path is message.path.
type Path struct {
	Delivery, Engine, Fallback string
	Copies                     int
	PageSize                   int `json:"page_size"`
}

// Identity is message.caller or message.server.
type Identity struct {
	Namespace, Workload, Pod string
	ServiceAccount           string `json:"service_account"`
}

// Exchange is how a call to e2e/programs/server.py went.
type Exchange struct {
	Request, Reply Path
	Caller, Server Identity
	ServerUID      int `json:"server_uid"`
}

// Connect waits for a replica of a service, and names the connection `client`.
func (py *Python) Connect(service string) *Python {
	py.c.t.Helper()
	py.Run("client = memlane.connect(%q, timeout=%f)", service, Patience.Seconds())
	return py
}

// Exchange sends random private bytes through `client`, and checks the equally large reply.
func (py *Python) Exchange(bytes int) Exchange {
	py.c.t.Helper()
	var exchange Exchange
	py.c.Must(py.Try(&exchange, "exchange(client, %d)", bytes))
	return exchange
}

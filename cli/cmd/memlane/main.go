// Command memlane runs, inspects and measures memlane.
package main

import (
	"context"
	"os"

	"memlane.io/memlane/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

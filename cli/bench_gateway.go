package cli

import "github.com/spf13/cobra"

func newBenchGatewayCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "gateway",
		Short:              "Time calls through Envoy, beside gRPC with TLS",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			nodes, err := findProgram("memlane-bench-gateway")
			if err != nil {
				return err
			}
			return runPythonBenchmark(cmd, "gateway", append([]string{"--nodes-program", nodes}, args...))
		},
	}
}

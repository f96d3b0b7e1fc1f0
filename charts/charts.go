// Package charts gives programs what they need to know of the Helm chart.
package charts

import _ "embed"

// ValuesSchema is the JSON Schema of the chart's values.
//
//go:embed memlane/values.schema.json
var ValuesSchema []byte

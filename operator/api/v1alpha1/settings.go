package v1alpha1

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Auto leaves a field to the tuner, or else to the calibrated default.
const Auto = "auto"

// The fields of a policy that can be tuned.
const (
	KeyMode             = "mode"
	KeyPipelineDepth    = "pipelineDepth"
	KeyEngine           = "engine"
	KeyCopyThreads      = "copyThreads"
	KeyOffloadThreshold = "offloadThreshold"
	KeyCacheInjection   = "cacheInjection"
	KeyStrategy         = "polling.strategy"
	KeySpinBudget       = "polling.spinBudget"
	KeyDeferFraction    = "polling.deferFraction"
)

// The values of Autotune's fields.
const (
	AutotuneOff       AutotuneMode = "off"
	AutotuneRecommend AutotuneMode = "recommend"
	AutotuneApply     AutotuneMode = "apply"

	ObjectiveLatency    = "latency"
	ObjectiveThroughput = "throughput"
	ObjectiveCPU        = "cpu"
)

// Settings are values for a policy's fields, by dotted name. A field that is absent is `auto`.
type Settings map[string]string

// SpecPatch is the settings in the shape of a policy's spec, fit for a JSON merge patch.
func (s Settings) SpecPatch() map[string]any {
	spec, polling := map[string]any{}, map[string]any{}
	for key, text := range s {
		var value any = text
		if number, err := strconv.ParseInt(text, 10, 64); err == nil {
			value = number
		}
		if field, nested := strings.CutPrefix(key, "polling."); nested {
			polling[field], spec["polling"] = value, polling
		} else {
			spec[key] = value
		}
	}
	return spec
}

// Pinned lists the tunable fields that a person has set.
func (s *OffloadPolicySpec) Pinned() Settings {
	count := func(value *intstr.IntOrString) string {
		if value == nil {
			return ""
		}
		return value.String()
	}
	scalar := func(value *Scalar) string {
		if value == nil {
			return ""
		}
		return string(*value)
	}
	pinned := Settings{}
	for key, value := range map[string]string{
		KeyMode: s.Mode, KeyPipelineDepth: count(s.PipelineDepth), KeyEngine: s.Engine,
		KeyCopyThreads: count(s.CopyThreads), KeyOffloadThreshold: scalar(s.OffloadThreshold), KeyCacheInjection: s.CacheInjection,
		KeyStrategy: s.Polling.Strategy, KeySpinBudget: s.Polling.SpinBudget, KeyDeferFraction: scalar(s.Polling.DeferFraction),
	} {
		if value != "" && value != Auto {
			pinned[key] = value
		}
	}
	return pinned
}

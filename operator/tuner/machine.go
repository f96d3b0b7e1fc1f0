package tuner

import (
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// Fit is the calibrated cost of one way of copying. Its zero value is a way that a node lacks.
type Fit struct {
	FixedSeconds, BytesPerSecond float64
	// Threshold is the size from which it is used by default.
	Threshold float64
}

func (f Fit) seconds(bytes float64) float64 { return f.FixedSeconds + ratio(bytes, f.BytesPerSecond) }

// Machine is a node's calibration.
type Machine struct {
	Cached, Streaming, Workers, DSA Fit
	// Threads is how many share a large copy by default.
	Threads int
	// Crossover is the largest payload that is better copied through the cache.
	Crossover float64
}

// MachineOf reads a node's calibration. engine is the one that `auto` uses there.
func MachineOf(calibration v1alpha1.NodeCalibration, engine string) Machine {
	m := Machine{Threads: int(calibration.CopyThreads), Crossover: float64(calibration.CacheCrossoverBytes)}
	for _, path := range calibration.Paths {
		fit := Fit{float64(path.FixedNanoseconds) / 1e9, float64(path.BytesPerSecond), float64(path.ThresholdBytes)}
		switch admin.Path(path.Path) {
		case admin.PathCached:
			m.Cached = fit
		case admin.PathStreaming:
			m.Streaming = fit
		case admin.PathWorkers:
			m.Workers = fit
		default:
			// A process takes the cheapest submission path that it may.
			if path.Engine == engine && engine != string(admin.EngineKindCPU) && (m.DSA == Fit{} || fit.FixedSeconds < m.DSA.FixedSeconds) {
				m.DSA = fit
			}
		}
	}
	return m
}

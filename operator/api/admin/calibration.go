package admin

import (
	"math"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// NodeCalibration is the calibration as an OffloadNode reports it.
func (s *Status) NodeCalibration() v1alpha1.NodeCalibration {
	calibration := v1alpha1.NodeCalibration{
		Source: string(s.CalibrationSource), CacheCrossoverBytes: int64(s.Calibration.CacheCrossoverBytes), CopyThreads: int32(s.Engine.CPU.Workers),
	}
	for _, fit := range s.Calibration.Paths {
		path := v1alpha1.NodePath{
			Engine: string(fit.Engine), Path: string(fit.Path),
			FixedNanoseconds: int64(math.Round(fit.FixedNs)), ThresholdBytes: int64(fit.ThresholdBytes),
		}
		if fit.NsPerByte > 0 {
			path.BytesPerSecond = int64(1e9 / fit.NsPerByte)
		}
		calibration.Paths = append(calibration.Paths, path)
	}
	return calibration
}

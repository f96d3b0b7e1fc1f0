package tuner

import (
	"fmt"
	"math"
	"strings"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// recommend advises from the model, and touches no call. Advice stands until the traffic changes
// shape, so that noise does not rewrite the status, and a pause in the traffic does not erase it.
func (s *step) recommend() {
	if s.Profile.isEnough() && (s.Recommendation == nil || s.Profile.differsFrom(s.Traffic)) {
		advice := s.model().advise()
		if advice != nil || s.Recommendation != nil || s.State != v1alpha1.TuningConverged {
			s.Recommendation, s.Traffic = advice, s.Profile.traffic()
		}
		s.enter(v1alpha1.TuningConverged, fmt.Sprintf(
			"the model expects no setting to gain %.0f%%; with autotune.mode: apply, the tuner measures candidates instead", 100*leastGain))
	}
	switch {
	case s.Recommendation != nil:
		s.enter(v1alpha1.TuningRecommending, "recommends "+DescribeChanges(s.Recommendation.Changes))
	case s.State != v1alpha1.TuningConverged:
		s.lackData()
	}
}

// advise takes the best step that the model sees, for as long as each is worth taking.
func (m model) advise() *v1alpha1.Recommendation {
	var settings v1alpha1.Settings
	var reasons []string
	baseline := m.cost(nil)
	cost := baseline
	for {
		next := m.neighbours(settings)
		if len(next) == 0 || cost <= next[0].cost*math.Exp(leastGain) {
			break
		}
		settings, cost, reasons = next[0].settings, next[0].cost, append(reasons, next[0].reason)
	}
	if len(settings) == 0 {
		return nil
	}
	return &v1alpha1.Recommendation{
		Settings: settings, Changes: changesBetween(nil, settings), Reason: strings.Join(reasons, "; "),
		Evidence: *newEvidence(v1alpha1.SourceModel, m.objective, baseline, cost, m.profile.total().Calls),
	}
}

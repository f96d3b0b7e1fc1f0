package tuner

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	// mostTrials ends a search. The chance of a false gain is shared out among that many.
	mostTrials = 20

	// Equal shares make the two arms interchangeable when a candidate changes nothing, which is all
	// that the test of significance assumes. Early rollback is what limits a bad candidate's harm.
	sharePercent = 50

	shortestSlice, longestSlice = 50 * time.Millisecond, 2 * time.Second
	shortestTrial, longestTrial = 2 * time.Minute, 30 * time.Minute
	shortestRest, longestRest   = 15 * time.Minute, 24 * time.Hour
)

// search climbs from the tuned settings to the first neighbour that proves better, until none does.
func (s *step) search() {
	if s.Hold != "" {
		s.abandonTrial(s.Hold)
	}
	if s.Trial != nil && !s.endTrial() || s.isResting() {
		return
	}
	switch {
	case !s.Profile.isEnough():
		s.lackData()
		return
	case s.Hold != "":
		s.enter(v1alpha1.TuningTrying, "waiting: "+s.Hold)
		return
	}
	if current := s.model().effect(s.Settings); !slices.Contains(s.Search.Tried, current) {
		s.Search.Tried = append(s.Search.Tried, current)
	}
	if queue := slices.Concat(s.untried()); len(queue) > 0 {
		s.startTrial(queue[0])
	} else {
		s.rest()
	}
}

// untried lists the neighbours that have had no verdict, unless the search has used up its trials.
func (s *step) untried() (fresh, postponed []candidate) {
	if len(s.Search.Tried)+len(s.Search.Postponed) > mostTrials {
		return nil, nil
	}
	for _, next := range s.model().neighbours(s.Settings) {
		switch {
		case slices.Contains(s.Search.Tried, next.effect):
		case slices.Contains(s.Search.Postponed, next.effect):
			postponed = append(postponed, next)
		default:
			fresh = append(fresh, next)
		}
	}
	slices.SortFunc(postponed, func(a, b candidate) int {
		return slices.Index(s.Search.Postponed, a.effect) - slices.Index(s.Search.Postponed, b.effect)
	})
	return fresh, postponed
}

// postpone puts the running trial behind the fresh candidates, once, and reports whether it did.
// A small gain in much noise takes long to prove, and a large one may be waiting behind it.
func (s *step) postpone(gain float64) bool {
	last := len(s.Search.Tried) - 1
	if last < 0 || slices.Contains(s.Search.Postponed, s.Search.Tried[last]) || !s.Profile.isEnough() {
		return false
	}
	if fresh, _ := s.untried(); len(fresh) == 0 {
		return false
	}
	place := len(s.Search.Postponed)
	if gain >= leastGain {
		place = 0
	}
	s.Search.Postponed, s.Search.Tried = slices.Insert(s.Search.Postponed, place, s.Search.Tried[last]), s.Search.Tried[:last]
	return true
}

func (s *step) startTrial(next candidate) {
	// A call that is under way at a switch meets both arms, so a slice is many calls long.
	slice := min(max(seconds(10*s.Profile.total().meanLatency()), shortestSlice), longestSlice).Round(10 * time.Millisecond)
	perPair := max(2*slice, time.Second, seconds(4*fewestArmCalls/s.Profile.rate()))
	changes := changesBetween(s.Settings, next.settings)
	s.Search.Tried = append(s.Search.Tried, next.effect)
	s.Trial = &v1alpha1.Trial{
		ID:       strconv.FormatInt(s.Now.Unix(), 36) + "-" + digest(next.settings, s.Search.Tried),
		Settings: next.settings, Changes: changes, Reason: next.reason,
		SharePercent: sharePercent, Slice: metav1.Duration{Duration: slice},
		StartTime:  metav1.NewTime(s.Now),
		ExpiryTime: metav1.NewTime(s.Now.Add(min(max(mostPairs*perPair, shortestTrial), longestTrial).Truncate(time.Second))),
	}
	s.enter(v1alpha1.TuningTrying, fmt.Sprintf("trying %s on half of the calls: %s", DescribeChanges(changes), next.reason))
}

// endTrial reports whether the trial has been decided.
func (s *step) endTrial() bool {
	trial := s.Trial
	c := compare(s.Samples, s.Objective, trial.Slice.Duration)
	outcome, why := c.verdict(!s.Now.Before(trial.ExpiryTime.Time))
	if outcome == undecided {
		if !c.isClose() || !s.postpone(c.gains.mean()) {
			return false
		}
		outcome, why = v1alpha1.OutcomeNoGain, DescribeEvidence(c.evidence())+"; too close to call, so other candidates go first"
	}
	evidence := c.evidence()
	s.decide(outcome, trial.Changes, why, evidence)
	s.Trial = nil
	if outcome == v1alpha1.OutcomeKept {
		s.Settings, s.Traffic, s.Search.Rests, s.Recommendation = trial.Settings, s.Profile.traffic(), 0, nil
		if len(s.Settings) > 0 {
			s.Recommendation = &v1alpha1.Recommendation{
				Settings: s.Settings, Changes: changesBetween(nil, s.Settings), Evidence: *evidence,
				Reason: "these settings won on live calls; the evidence is for the last step, " + DescribeChanges(trial.Changes),
			}
		}
	}
	return true
}

func (s *step) rest() {
	s.Search.Tried, s.Search.Postponed = nil, nil
	s.Search.Rests++
	s.Search.ResumeTime = &metav1.Time{Time: s.Now.Add(restAfter(s.Search.Rests))}
	s.Traffic = s.Profile.traffic()
	best := "the tuned settings"
	if len(s.Settings) == 0 {
		best = "the defaults"
	}
	s.enter(v1alpha1.TuningConverged, fmt.Sprintf("no candidate proved %.0f%% better than %s", 100*leastGain, best))
}

// isResting ends a rest that is over, or whose traffic has changed.
func (s *step) isResting() bool {
	if s.Search.ResumeTime == nil {
		return false
	}
	rest := restAfter(s.Search.Rests)
	left := s.Search.ResumeTime.Sub(s.Now)
	// Traffic that never settles must not be on trial for ever, so this wait grows too.
	mayWake := rest-left >= min(rest/15, 30*time.Minute)
	isOver := left <= 0 || mayWake && s.Profile.differsFrom(s.Traffic)
	if !isOver || !s.Profile.isEnough() {
		return true
	}
	s.Search.ResumeTime = nil
	return false
}

func restAfter(rests int32) time.Duration {
	return min(shortestRest<<min(max(rests-1, 0), 10), longestRest)
}

func seconds(count float64) time.Duration {
	return time.Duration(min(count, longestRest.Seconds()) * float64(time.Second))
}

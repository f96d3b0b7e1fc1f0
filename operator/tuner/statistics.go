package tuner

import "math"

// gains are a trial's paired samples, each the logarithm of the control's cost over the candidate's.
type gains []float64

func (g gains) mean() float64 {
	var sum float64
	for _, gain := range g {
		sum += gain
	}
	return ratio(sum, float64(len(g)))
}

func (g gains) standardError() float64 {
	var squares float64
	mean := g.mean()
	for _, gain := range g {
		squares += (gain - mean) * (gain - mean)
	}
	return math.Sqrt(ratio(squares, float64(len(g)*(len(g)-1))))
}

// bettors differ in the size of gain that they look for, and in what one bad sample may cost them.
var bettors = []struct{ scale, stake float64 }{{0.02, 0.95}, {0.02, 0.6}, {0.08, 0.95}, {0.25, 0.95}}

// evidenceAbove is the evidence that the true gain exceeds bound, as an e-value.
//
// It is the mean wealth of gamblers who start with 1 and bet, on each sample, that it falls above
// bound. Slices are dealt to the arms at random, so a sample is as likely to be any distance below the
// true gain as above it, and if that gain is at most bound no bet can be expected to win. By Ville's
// inequality the wealth then ever reaches 1/α with a chance of at most α. That holds however often
// the tuner looks, and however heavy the tails of the noise.
func (g gains) evidenceAbove(bound float64) float64 {
	var total float64
	for _, bettor := range bettors {
		wealth := 1.0
		for _, gain := range g {
			wealth *= 1 + bettor.stake*math.Tanh((gain-bound)/bettor.scale)
		}
		total += wealth
	}
	return total / float64(len(bettors))
}

// interval is the gains that the samples do not rule out at 95% confidence, whenever they stopped.
// It takes six samples to rule out any.
func (g gains) interval() (low, high float64, bounded bool) {
	const needed, far = 2 / 0.05, 10.0
	lowest := func(g gains) float64 {
		ruledOut, possible := -far, far
		for range 24 {
			if middle := (ruledOut + possible) / 2; g.evidenceAbove(middle) >= needed {
				ruledOut = middle
			} else {
				possible = middle
			}
		}
		return ruledOut
	}
	losses := make(gains, len(g))
	for i, gain := range g {
		losses[i] = -gain
	}
	low, high = lowest(g), -lowest(losses)
	return min(low, g.mean()), max(high, g.mean()), low > -far && high < far
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/cache"

	"memlane.io/memlane/operator/api/admin"
)

const (
	// The sidecar waits this long for an answer.
	questionPatience = 5 * time.Second
	// How long a new pod may wait for the API server's description of it.
	podPatience   = 2 * time.Second
	questionLimit = 64
	remoteRefresh = time.Second
)

var errNoPolicies = errors.New("the agent has not heard of the node's policies; check that it can reach the API server")

// session is the agent's conversation with one run of the sidecar, which starts out knowing nothing.
type session struct {
	*Agent

	mu sync.Mutex
	// Nil until the first push.
	pushed *[]admin.PodPolicy
	// Closes when pushed may be out of date.
	outdated <-chan struct{}
}

// converse returns when the sidecar has gone.
func (a *Agent) converse(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	// Opened before the first push. If the sidecar is replaced between the two, the stream ends, and
	// the new one has been asked nothing.
	questions, err := a.sidecar.WatchIdentities(ctx)
	if err != nil {
		return err
	}
	defer questions.Close()
	s := &session{Agent: a}
	tasks.Go(func() error { return s.followPolicies(ctx) })
	tasks.Go(func() error { return s.followTuning(ctx) })
	tasks.Go(func() error { return s.followRemoteServices(ctx) })
	tasks.Go(func() error { return s.answerAll(ctx, questions) })
	return tasks.Wait()
}

func (s *session) followPolicies(ctx context.Context) error {
	for {
		outdated, err := s.pushPolicies(ctx)
		if err != nil && !errors.Is(err, errNoPolicies) {
			return err
		}
		s.setLink(err)
		select {
		case <-outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pushPolicies returns once the sidecar has the view's policies.
func (s *session) pushPolicies(ctx context.Context) (outdated <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pushed != nil && !isClosed(s.outdated) {
		return s.outdated, nil
	}
	policies, complete, changed := s.view.podPolicies()
	if !complete {
		return changed, errNoPolicies
	}
	if s.pushed == nil || !reflect.DeepEqual(policies, *s.pushed) {
		ctx, cancel := context.WithTimeout(ctx, questionPatience)
		defer cancel()
		refused, err := s.sidecar.SetPodPolicies(ctx, policies)
		if err != nil {
			// It may have arrived all the same.
			s.pushed = nil
			return nil, err
		}
		for _, r := range refused {
			slog.Warn("the sidecar refused a policy", "namespace", r.Namespace, "pod", r.Pod, "error", r.Error)
		}
		s.refused.Store(&refused)
	}
	s.pushed, s.outdated = &policies, changed
	return changed, nil
}

// awaitPolicies waits for an agent that has only just started to hear from the API server.
func (s *session) awaitPolicies(ctx context.Context) error {
	for {
		outdated, err := s.pushPolicies(ctx)
		if !errors.Is(err, errNoPolicies) {
			return err
		}
		select {
		case <-outdated:
		case <-ctx.Done():
			return err
		}
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// followRemoteServices says nothing until it has heard, so a sidecar keeps what the last agent told it.
func (s *session) followRemoteServices(ctx context.Context) error {
	if !cache.WaitForCacheSync(ctx.Done(), s.haveNodes) {
		return ctx.Err()
	}
	var pushed []admin.RemoteService
	// The tick is for nodes that fall silent.
	for first, tick := true, time.Tick(remoteRefresh); ; first = false {
		changed := s.places.changed()
		services := remoteServices(s.otherNodes())
		if first || !reflect.DeepEqual(services, pushed) {
			if err := s.sidecar.SetRemoteServices(ctx, services); err != nil {
				return err
			}
			pushed = services
		}
		select {
		case <-changed:
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) answerAll(ctx context.Context, questions *admin.Questions) error {
	var answers errgroup.Group
	answers.SetLimit(questionLimit)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		_ = answers.Wait() // Each has logged its own error.
	}()
	for {
		question, err := questions.Next()
		if err != nil {
			return fmt.Errorf("the sidecar has stopped (%w); see its container's log", err)
		}
		answers.Go(func() error {
			if err := s.answer(ctx, question); err != nil && ctx.Err() == nil {
				s.unanswered.Do(func() {
					slog.Warn("cannot identify a process, which will ask again", "pid", question.PID, "error", err)
				})
			}
			return nil
		})
	}
}

// answer stays silent on an error that may pass, because a refusal fails the process's calls.
func (s *session) answer(ctx context.Context, question admin.IdentityQuestion) error {
	ctx, cancel := context.WithTimeout(ctx, questionPatience)
	defer cancel()
	described, err := s.runtime.podOf(ctx, question.PID)
	var why refusal
	if errors.As(err, &why) {
		return s.sidecar.AnswerIdentity(ctx, question.ID, admin.IdentityAnswer{Refusal: (*string)(&why)})
	} else if err != nil {
		return err
	}
	if err := s.awaitPolicies(ctx); err != nil {
		return err
	}
	waiting, stopWaiting := context.WithTimeout(ctx, podPatience)
	defer stopWaiting()
	p := s.view.awaitPod(waiting, described)
	// Once admitted, the process presents its channels, and those that no policy allows are revoked.
	if _, err := s.pushPolicies(ctx); err != nil {
		return err
	}
	identity := p.identity()
	if len(identity.Serves) > 0 {
		defer nudge(s.newServer)
	}
	return s.sidecar.AnswerIdentity(ctx, question.ID, admin.IdentityAnswer{Identity: identity})
}

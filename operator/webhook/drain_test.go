package webhook

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyADrainingReplicaHasItsConnectionsDropped(t *testing.T) {
	asked, ask := context.WithCancel(t.Context())
	defer ask()
	server := httptest.NewServer(Drain{Asked: asked}.Serve(http.NotFoundHandler()))
	defer server.Close()
	dropped := func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		return response.Close
	}
	if dropped() {
		t.Error("a connection was dropped before the drain")
	}
	ask()
	if !dropped() {
		t.Error("a connection outlived its request during the drain")
	}
}

func TestAReplicaRunsOnForTheTimeOfItsDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, ask := context.WithCancel(t.Context())
		over := Drain{Asked: asked, Time: 5 * time.Second}.Over()
		time.Sleep(time.Minute)
		began := time.Now()
		ask()
		<-over.Done()
		if took := time.Since(began); took != 5*time.Second {
			t.Errorf("it ended after %s", took)
		}
	})
}

package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/keyring"
)

func TestTheGatewayIsToldOfLiveNodesWithAReplicaAndAnAddress(t *testing.T) {
	now := time.Now()
	node := func(name, address string, replicas int32, age time.Duration) *v1alpha1.OffloadNode {
		return &v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.OffloadNodeStatus{
			HeartbeatTime: metav1.NewTime(now.Add(-age)), GatewayAddress: address, Services: []v1alpha1.NodeService{{Replicas: replicas}},
		}}
	}
	got := peersOf([]*v1alpha1.OffloadNode{
		node("west", "[fd00::1]:9482", 1, 0), node("east", "10.0.0.2:9482", 2, 0), node("here", "10.0.0.3:9482", 1, 0),
		node("callers", "10.0.0.4:9482", 0, 0), node("dead", "10.0.0.5:9482", 1, 2*v1alpha1.StaleAfter), node("off", "", 1, 0),
	}, "here", now)
	if want := "[{east 10.0.0.2:9482} {west [fd00::1]:9482}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestAnAPIOutageMakesNoNodeStale(t *testing.T) {
	var p places
	start := time.Now()
	for _, step := range []struct {
		name            string
		now, own, other time.Duration
		live            bool
	}{
		{"just before it is noticed", deafAfter, 0, -heartbeatEvery, true},
		{"an hour in", time.Hour, 0, -heartbeatEvery, true},
		{"this node reports first", time.Hour + 5*time.Second, time.Hour, -heartbeatEvery, true},
		{"the other never does", time.Hour + 2*time.Minute, time.Hour + 2*time.Minute, -heartbeatEvery, false},
	} {
		node := func(name string, heartbeat time.Duration) *v1alpha1.OffloadNode {
			status := v1alpha1.OffloadNodeStatus{HeartbeatTime: metav1.NewTime(start.Add(heartbeat))}
			return &v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status}
		}
		nodes := []*v1alpha1.OffloadNode{node("here", step.own), node("there", step.other)}
		if live := isOtherLiveNode(nodes[1], "here", p.asOf(nodes, "here", start.Add(step.now))); live != step.live {
			t.Errorf("%s: the other node is live: %t", step.name, live)
		}
	}
}

func TestClientsAreShownTheirOwnCertificateOrTheStatusSaysWhyNot(t *testing.T) {
	now := time.Now()
	issue := func() keyring.Ring {
		ring, err := keyring.Ring{}.Renewed(keyring.Subject{Name: "test"}, time.Hour, now)
		if err != nil {
			t.Fatal(err)
		}
		return ring
	}
	operators, own := issue(), issue()[0]
	stored, _ := json.Marshal(operators)
	for name, c := range map[string]struct {
		key     []byte
		age     time.Duration
		shown   keyring.Pair
		trouble string
	}{
		"usable":      {own.Key, 0, own, "<nil>"},
		"another key": {operators[0].Key, 0, operators[0], "the Secret mine is missing or unusable"},
		"no operator": {own.Key, 2 * time.Hour, own, "has expired"},
	} {
		secret := map[string][]byte{"tls.crt": own.Certificate, "tls.key": c.key}
		state, err := gatewayState(map[string][]byte{keyring.SecretKey: stored}, secret, "mine", now.Add(c.age))
		if !bytes.Equal(state.Clients.Certificate, c.shown.Certificate) || !bytes.Equal(state.Node.Key, operators[0].Key) {
			t.Errorf("%s: the wrong certificate is shown", name)
		}
		if !strings.Contains(fmt.Sprint(err), c.trouble) {
			t.Errorf("%s: got %v, want %q", name, err, c.trouble)
		}
	}
	if state, err := gatewayState(nil, nil, "", now); state != nil || err == nil {
		t.Errorf("before the operator has run, got %v, %v", state, err)
	}
}

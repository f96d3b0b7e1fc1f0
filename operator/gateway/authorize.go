package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	envoy "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// callerPrefix starts each header through which the bridge learns who is calling.
const callerPrefix = "x-memlane-caller-"

// refusal is an error in the bridge's form.
type refusal struct {
	Status int    `json:"-"`
	Code   string `json:"code"`
	Text   string `json:"error"`
}

// authorizer decides on each client's request, from its headers. It only says who the caller is: the
// sidecar decides whom that caller may call.
type authorizer struct {
	auth.UnimplementedAuthorizationServer
	tokens *tokens
}

func (a authorizer) Check(ctx context.Context, request *auth.CheckRequest) (*auth.CheckResponse, error) {
	headers := request.GetAttributes().GetRequest().GetHttp().GetHeaders()
	who, refused := a.identify(ctx, headers)
	if refused != nil {
		return refused.response(strings.HasPrefix(headers["content-type"], "application/grpc")), nil
	}
	allowed := &auth.OkHttpResponse{HeadersToRemove: []string{"authorization"}, Headers: []*core.HeaderValueOption{
		header(callerPrefix+"namespace", who.namespace), header(callerPrefix+"service-account", who.serviceAccount),
	}}
	if who.pod != "" {
		allowed.Headers = append(allowed.Headers, header(callerPrefix+"pod", who.pod))
	}
	return &auth.CheckResponse{Status: status.New(codes.OK, "").Proto(), HttpResponse: &auth.CheckResponse_OkResponse{OkResponse: allowed}}, nil
}

// identify takes headers as Envoy gives them, with names in lower case.
func (a authorizer) identify(ctx context.Context, headers map[string]string) (caller, *refusal) {
	for name := range headers {
		if strings.HasPrefix(name, callerPrefix) {
			return caller{}, &refusal{http.StatusForbidden, "permissionDenied",
				"only the gateway may set " + callerPrefix + "* headers; leave them out, since the token says who is calling"}
		}
	}
	words := strings.Fields(headers["authorization"])
	if len(words) != 2 || !strings.EqualFold(words[0], "bearer") {
		return caller{}, a.tokens.unauthenticated("the request has no `Authorization: Bearer TOKEN` header")
	}
	return a.tokens.identify(ctx, words[1])
}

func (r *refusal) response(isGRPC bool) *auth.CheckResponse {
	denied := &auth.DeniedHttpResponse{
		Status:  &envoy.HttpStatus{Code: envoy.StatusCode(r.Status)},
		Headers: []*core.HeaderValueOption{header("x-memlane-error", r.Code)},
		// For gRPC, Envoy makes this the status message.
		Body: r.Text,
	}
	if !isGRPC {
		body, _ := json.Marshal(r) // It has only strings.
		denied.Body = string(body) + "\n"
		denied.Headers = append(denied.Headers, header("content-type", "application/json"))
	}
	if r.Status == http.StatusUnauthorized {
		denied.Headers = append(denied.Headers, header("www-authenticate", `Bearer realm="memlane"`))
	}
	return &auth.CheckResponse{
		Status: status.New(codes.PermissionDenied, r.Text).Proto(), HttpResponse: &auth.CheckResponse_DeniedResponse{DeniedResponse: denied},
	}
}

func header(name, value string) *core.HeaderValueOption {
	return &core.HeaderValueOption{
		Header: &core.HeaderValue{Key: name, Value: value}, AppendAction: core.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
	}
}

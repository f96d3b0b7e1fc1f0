# Envoy's bootstrap. The agent sends all else; see operator/gateway/resources.yaml.
node: {id: memlane, cluster: memlane}
admin:
  address: {pipe: {path: /run/memlane-envoy/admin.sock, mode: 438}}
dynamic_resources:
  ads_config:
    api_type: GRPC
    set_node_on_first_message_only: true
    grpc_services:
      - envoy_grpc: {cluster_name: agent}
        retry_policy: {retry_back_off: {base_interval: 0.1s, max_interval: 1s}}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
    - name: agent
      connect_timeout: 2s
      load_assignment:
        cluster_name: agent
        endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: /run/memlane-envoy/agent.sock}}}}]}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
overload_manager:
  resource_monitors:
    # The chart sets this size from the container's limit.
    - name: envoy.resource_monitors.fixed_heap
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
        max_heap_size_bytes: 805306368
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 16384
  actions:
    - name: envoy.overload_actions.shrink_heap
      triggers: [{name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.8}}]
    - name: envoy.overload_actions.stop_accepting_requests
      triggers: [{name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.95}}]
layered_runtime:
  layers:
    # Together they are under the global limit, so a crowd at one port leaves room at the others.
    - name: limits
      static_layer:
        envoy.resource_limits.listener.http.connection_limit: 4096
        envoy.resource_limits.listener.https.connection_limit: 4096
        envoy.resource_limits.listener.peers.connection_limit: 4096
        envoy.resource_limits.listener.status.connection_limit: 256
watchdogs:
  main_thread_watchdog: {kill_timeout: 120s}
  worker_watchdog: {kill_timeout: 120s}

# The set-up for nodes with Intel DSA. Other nodes keep the defaults, so a cluster can have both kinds.
# On each DSA node, reserve the hugepages (vm.nr_hugepages=2048), restart the kubelet, and then:
#   kubectl label node NODE memlane.io/dsa=true
nodeGroups:
  dsa:
    # With Intel's rules for Node Feature Discovery: intel.feature.node.kubernetes.io/dsa=true
    nodeLabel: memlane.io/dsa=true
    pool:
      size: 8Gi
      hugepages: 4Gi
    dsa:
      enabled: true
      podsPerQueue: 32
      provision:
        enabled: true
        sharedQueues: 1
        dedicatedQueues: 0
        blockOnFault: true
        maxTransfer: 2Gi

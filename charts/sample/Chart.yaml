apiVersion: v2
name: memlane-sample
description: A Python server, and a client that sends it large arrays through memlane
type: application
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: mr
description: Hadoop MapReduce and YARN as four small binaries
type: application
version: 0.4.0
appVersion: 0.4.0

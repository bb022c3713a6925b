apiVersion: v2
name: hello
description: A function, with a hook that makes Helm 3 wait for it
version: 0.1.0

apiVersion: v2
name: gangline
description: A GPU batch scheduler that starts a whole job or none of it
version: 0.1.0
appVersion: 0.1.0

<?xml version="1.0" encoding="UTF-8"?>
<!-- The class path of the Spring Boot starter. The runner does the compiling. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee.interop</groupId>
  <artifactId>spring-client</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.6</version>
    </dependency>
  </dependencies>
</project>

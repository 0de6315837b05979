<?xml version="1.0" encoding="UTF-8"?>
<!-- The class path of Apache's admin tools, chosen with -Drocketmq.version. The runner does the compiling. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee.interop</groupId>
  <artifactId>admin-tools</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <rocketmq.version>5.5.1</rocketmq.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>

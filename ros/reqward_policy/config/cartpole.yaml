# A run of the bundled task cartpole, on a rig whose joints are named cart and pole.
/**:
  ros__parameters:
    rate: 50.0  # the plant's period is 0.02 s
    fallback: [0.0]
    skip: [horizon]  # go on balancing after a bounded proof has run out
    observation: [x, v, theta, omega]
    sources:
      x: {topic: joint_states, type: sensor_msgs/msg/JointState, field: position.cart}
      v: {topic: joint_states, type: sensor_msgs/msg/JointState, field: velocity.cart}
      theta: {topic: joint_states, type: sensor_msgs/msg/JointState, field: position.pole}
      omega: {topic: joint_states, type: sensor_msgs/msg/JointState, field: velocity.pole}
    command:
      topic: force
      type: std_msgs/msg/Float64
      outputs:
        newtons: {field: data, action: 0, scale: 10.0}
